//! Names of release 0.1 that have been replaced. Programs that use them still compile, with a warning.

use crate::layer::{Conv, Pool, WindowAxis};
use crate::quantized::QuantParams;
use crate::{Result, Shape};

#[doc(hidden)]
#[deprecated(note = "renamed to `QuantParams`")]
pub type Grid = QuantParams;

#[doc(hidden)]
#[deprecated(note = "renamed to `WindowAxis`")]
pub type Sweep = WindowAxis;

impl Conv {
    #[doc(hidden)]
    #[deprecated(note = "renamed to `window_axes`")]
    pub fn sweeps(&self, input: &Shape, filter: &Shape) -> Result<Vec<WindowAxis>> {
        self.window_axes(input, filter)
    }
}

impl Pool {
    #[doc(hidden)]
    #[deprecated(note = "renamed to `window_axes`")]
    pub fn sweeps(&self, input: &Shape) -> Result<Vec<WindowAxis>> {
        self.window_axes(input)
    }
}
