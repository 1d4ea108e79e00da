use super::broadcast::broadcast_shapes;
use super::function::signature;
use super::{Call, Function};
use crate::Var;
use crate::cost::{self, Cost};
use crate::error::{Result, ensure, invalid};
use crate::graph::Op;
use crate::kernels::matmul::MatMul;

impl Var {
    /// The products of `[.., rows, depth]` and `[.., depth, columns]`. The leading axes broadcast.
    pub fn matmul(self, other: &Var) -> Result<Var> {
        let plan = || {
            self.shares_tape_with(other)?;
            let (a, b) = (self.shape(), other.shape());
            let (&[ref left @ .., rows, depth], &[ref right @ .., given, columns]) = (a, b) else {
                return Err(invalid!(
                    "cannot multiply {a:?} by {b:?}: each needs two axes or more"
                ));
            };
            ensure!(
                depth == given,
                "cannot multiply {a:?} by {b:?}: {depth} columns meet {given} rows"
            );
            let leading = broadcast_shapes(left, right)?;
            let shapes =
                [[rows, depth], [depth, columns]].map(|matrix| [&leading[..], &matrix].concat());
            Ok((MatMul::new(rows, depth, columns)?, shapes))
        };
        let (product, [left, right]) = self.blame("matmul", plan())?;
        Var::apply(
            Products(product),
            &[self.broadcast_to(&left)?, other.clone().broadcast_to(&right)?],
        )
    }
}

struct Products(MatMul);

impl Function for Products {
    signature!(self, "matmul", Op::MatMul, |inputs| {
        let last = inputs[0].len() - 1;
        Ok([&inputs[0][..last], &inputs[1][last..]].concat())
    });

    fn forward(self, call: Call) -> Result<Var> {
        let (Self(product), left, right) = (self, call.input(0)?, call.input(1)?);
        let (each, count) =
            (cost::convolution(&product.0), (right.len() / product.0.filter_len()) as u64);
        let cost = Cost {
            flops: each.flops.saturating_mul(count),
            bytes: each.bytes.saturating_mul(count),
        };
        let output = call.compute(cost, |simd, to| {
            product.forward(simd, left.as_slice(), right.as_slice(), to)
        })?;
        call.record(output, move |back| {
            let gradient = back.output_gradient()?;
            back.backprops(cost, |simd, wanted| {
                product.backward(
                    simd,
                    [left.as_slice(), right.as_slice()],
                    gradient.as_slice(),
                    wanted,
                );
            })
        })
    }
}
