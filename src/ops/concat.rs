use crate::error::{Result, ensure, invalid};
use crate::kernels::elementwise::copy_columns;
use crate::tape::{Described, Detail, Job, Pass};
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
        let starts =
            widths.iter().scan(0, |start, width| Some(std::mem::replace(start, *start + width)));
        let columns: Vec<(usize, usize)> = starts.zip(widths.iter().copied()).collect();
        let site = first.site().with_shape(&[leading, &[total]].concat());
        let job =
            move |pass, width| Job::new("concat", pass, cost::elementwise(rows * width, 0, 2));
        let output = first.tape().compute(&site, job(Pass::Forward, total), |_, to| {
            for (input, &(start, width)) in inputs.iter().zip(&columns) {
                copy_columns((input.as_slice(), width, 0), width, (to, total, start));
            }
        })?;
        first
            .tape()
            .record(site, output, &nodes, move |gradient, sweep| {
                let gradient = sweep.plain(gradient)?;
                columns.into_iter().enumerate().try_for_each(|(input, (start, width))| {
                    sweep.compute(input, job(Pass::Backward, width), |_, to| {
                        copy_columns((gradient.as_slice(), total, start), width, (to, width, 0));
                    })
                })
            })
            .described("concat", parts, || Detail::None)
    }
}
