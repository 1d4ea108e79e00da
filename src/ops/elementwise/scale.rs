use super::self_adjoint;
use crate::Var;
use crate::error::Result;
use crate::graph::{Op, Unary};
use crate::kernels::elementwise;
use crate::ops::function::signature;
use crate::ops::{Call, Function};

impl Var {
    /// Multiplies each element by `factor`.
    pub fn scale(self, factor: f32) -> Result<Var> {
        Var::apply(Scale(factor), &[self])
    }

    /// Adds `term` to each element.
    pub fn shift(self, term: f32) -> Result<Var> {
        let term = self.tape().input(ndarray::arr0(term));
        self + term
    }
}

struct Scale(f32);

impl Function for Scale {
    signature!(self, "scale", Op::Unary(Unary::Scale(self.0)), |inputs| Ok(inputs[0].to_vec()));

    fn forward(self, call: Call) -> Result<Var> {
        self_adjoint(call, move |simd, from, to| elementwise::scale(simd, from, self.0, to))
    }
}
