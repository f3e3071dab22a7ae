use pyo3::prelude::*;

#[pyclass(frozen, module = "inferrite._native")]
pub struct Profile(pub inferrite_profiling::Profile);

#[pymethods]
impl Profile {
    fn table(&self) -> String {
        let report = self.0.report(&[]);
        format!("{}\n{}", report.layer_table(), report.summary())
    }

    fn report_json(&self) -> String {
        serde_json::json!(self.0.report(&[])).to_string()
    }

    fn trace_json(&self, runs: usize) -> String {
        self.0.chrome_trace(runs).to_string()
    }

    fn html(&self, title: &str) -> String {
        self.0.html(title, &[])
    }
}
