use crate::error::{Result, ensure, invalid};
use crate::kernels::columns::{Columns, join};
use crate::tape::{Described, Detail, LaunchCost, Pass};
use crate::{Var, cost};

impl Var {
    /// Joins `parts` along the last axis, which is the channels.
    pub fn concat(parts: &[Var]) -> Result<Var> {
        let first = parts.first().ok_or_else(|| invalid!("concat: there is nothing to join"))?;
        let leading = &first.shape()[..first.shape().len().saturating_sub(1)];
        let width = |part: &Var| {
            first.shares_tape_with(part)?;
            let (a, b) = (first.shape(), part.shape());
            ensure!(
                b.split_last().is_some_and(|(_, b)| b == leading),
                "shapes {a:?} and {b:?} must differ in their last axis only"
            );
            Ok(b[leading.len()])
        };
        let widths: Vec<usize> = first.blame("concat", parts.iter().map(width).collect())?;
        let (inputs, nodes): (Vec<_>, Vec<_>) =
            parts.iter().map(Var::plain).collect::<Result<_>>()?;
        let (total, rows) = (widths.iter().sum(), leading.iter().product::<usize>());
        let site = first.site().with_shape(&[leading, &[total]].concat());
        let job = move |pass, width| {
            LaunchCost::new("concat", pass, cost::elementwise(rows * width, 0, 2))
        };
        let output = first.tape().compute(&site, job(Pass::Forward, total), |simd, to| {
            let whole = inputs.iter().zip(&widths).map(|(input, &pitch)| Columns {
                values: input.as_slice(),
                pitch,
                taken: 0..pitch,
            });
            join(simd, &whole.collect::<Vec<_>>(), to);
        })?;
        first
            .tape()
            .record(site, output, &nodes, move |gradient, sweep| {
                let (gradient, mut start) = (sweep.plain(gradient)?, 0);
                widths.into_iter().enumerate().try_for_each(|(input, width)| {
                    let taken = start..start + width;
                    start = taken.end;
                    sweep.compute(input, job(Pass::Backward, width), |simd, to| {
                        join(
                            simd,
                            &[Columns { values: gradient.as_slice(), pitch: total, taken }],
                            to,
                        );
                    })
                })
            })
            .described("concat", parts, || Detail::None)
    }
}
