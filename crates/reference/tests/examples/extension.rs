//! A custom layer on the reference backend.

use std::sync::Arc;

use inferrite_core::layer::CustomLayer;
use inferrite_core::{Error, ErrorKind, Layer, Result, TensorInfo, TensorMut, TensorView};

use crate::notation::{check, refuse_values};

/// Gives its last input twice, and fails if that is negative.
#[derive(Debug)]
struct Twice;

impl CustomLayer for Twice {
    fn name(&self) -> &str {
        "Twice"
    }

    fn output_count(&self) -> usize {
        2
    }

    fn infer(&self, inputs: &[Option<&TensorInfo>]) -> Result<Vec<TensorInfo>> {
        Ok(vec![inputs[2].unwrap().clone(); 2])
    }

    fn run(&self, inputs: &[Option<TensorView<'_>>], outputs: &mut [TensorMut<'_>]) -> Result<()> {
        let [Some(_), None, Some(last)] = inputs else { panic!("the inputs have moved") };
        if last.to_f64s()[0] < 0.0 {
            return Err(Error::new(ErrorKind::Input, "below zero"));
        }
        outputs.iter_mut().for_each(|output| output.bytes_mut().copy_from_slice(last.bytes()));
        Ok(())
    }
}

#[test]
fn a_custom_layer_gets_its_inputs_in_place_and_its_error_out() {
    let layer = Layer::Custom(Arc::new(Twice));
    check(layer.clone(), &["f32[0]", "-", "i16[2] 3 4"], "i16[2] 3 4; i16[2] 3 4");
    refuse_values(layer, &["f32[0]", "-", "i16[1] -3"], "below zero");
}
