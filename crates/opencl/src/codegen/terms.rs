//! A [`Formula`] as a macro, for a kernel that applies it within its own loop.

use inferrite_core::Result;
use inferrite_core::layer::{Formula, Term};

use super::formulas::{comparison_operator, float_binary, float_unary};
use super::{Kernel, KernelArgument};
use crate::error::broken_contract;

impl Kernel {
    /// Defines `<name>(x)`, a statement that replaces the variable `x` by the formula's result. The formula's numbers
    /// become arguments.
    pub fn define_formula(&mut self, name: &str, formula: &Formula) -> Result<&mut Self> {
        let variable = |position: usize| format!("term_{position}");
        let mut statements = String::new();
        for (position, &term) in formula.terms().iter().enumerate() {
            let mut pass =
                |stem, number: f32| self.pass_unique(stem, "float", KernelArgument::Word(number.to_bits()));
            let expression = match term {
                Term::Argument => "x".to_owned(),
                Term::Number(number) => pass("number", number),
                Term::Unary(op, a) => {
                    let formula = float_unary(op);
                    let mut expression = formula.expression.replace("{a}", &variable(a));
                    for (name, number) in formula.coefficients {
                        expression = expression.replace(&format!("{{{name}}}"), &pass(name, number));
                    }
                    expression
                }
                Term::Binary(op, a, b) => float_binary(op)
                    .ok_or_else(|| broken_contract(format!("{} is not a function of floats", op.name())))?
                    .replace("{a}", &variable(a))
                    .replace("{b}", &variable(b)),
                Term::Compare(op, a, b) => {
                    format!("{} {} {} ? 1.0f : 0.0f", variable(a), comparison_operator(op), variable(b))
                }
                Term::Select { condition, then, otherwise } => {
                    format!("{} != 0.0f ? {} : {}", variable(condition), variable(then), variable(otherwise))
                }
            };
            statements += &format!("const float {} = {expression}; ", variable(position));
        }
        let result = variable(formula.result());
        Ok(self.define(&format!("{name}(x)"), format!("do {{ {statements}x = {result}; }} while (0)")))
    }
}
