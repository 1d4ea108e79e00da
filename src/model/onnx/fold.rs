//! Folds each batch norm into the convolution or linear layer before it, where it can.

use super::trace::Trace;
use crate::error::Result;
use crate::tape::{Detail, Step};
use crate::{Parameter, Tensor};

pub fn fold_batch_norms(trace: &mut Trace) -> Result<()> {
    for id in 0..trace.steps.len() {
        let Some([filter, bias]) = folded(trace, id)? else { continue };
        let [source, scale, shift] = trace.steps[id].inputs[..] else { unreachable!() };
        let convolution = trace.steps[source].clone();
        for &unread in convolution.inputs[1..].iter().chain(&[source, scale, shift]) {
            trace.reads[unread] -= 1;
        }
        let mut inputs = vec![convolution.inputs[0]];
        // Constants are written where they are first read, so their place does not matter.
        for tensor in [filter, bias] {
            let (layer, shape) = (convolution.layer.clone(), tensor.shape().to_vec());
            inputs.push(trace.steps.len());
            trace.shapes.push(super::proto::signed(&shape));
            trace.reads.push(1);
            let detail = Detail::Constant(tensor);
            trace.steps.push(Step { op: "constant", layer, inputs: Vec::new(), shape, detail });
        }
        trace.steps[id] = Step { inputs, ..convolution };
    }
    Ok(())
}

/// The filter and bias that do the work of step `id` and of the step that it reads.
fn folded(trace: &Trace, id: usize) -> Result<Option<[Tensor; 2]>> {
    let Step { inputs, detail: Detail::Statistics { mean, variance, epsilon }, .. } =
        &trace.steps[id]
    else {
        return Ok(None);
    };
    let source = &trace.steps[inputs[0]];
    let has_filter = matches!(source.detail, Detail::Window(_)) && source.inputs.len() > 1;
    if trace.reads[id] == 0 || !has_filter || trace.reads[inputs[0]] > 1 {
        return Ok(None);
    }
    let operands = inputs[1..].iter().chain(&source.inputs[1..]).map(|&input| trace.known(input));
    let Some(operands) = operands.collect::<Result<Option<Vec<_>>>>()? else { return Ok(None) };
    let (scale, shift, mut filter) = (&operands[0], &operands[1], operands[2].clone());

    let (mean, deviations) = (mean.value()?, deviations(variance, *epsilon)?);
    let factors = Tensor::from(&scale.view() / &deviations.view());
    // In a filter of any kind the output channel varies fastest.
    for row in filter.as_mut_slice().chunks_mut(factors.len()) {
        row.iter_mut().zip(factors.as_slice()).for_each(|(weight, factor)| *weight *= factor);
    }
    let centred = operands.get(3).map_or_else(|| -&mean.view(), |bias| &bias.view() - &mean.view());
    Ok(Some([filter, (centred * factors.view() + shift.view()).into()]))
}

/// What a batch norm divides each channel by.
pub fn deviations(variance: &Parameter, epsilon: f32) -> Result<Tensor> {
    Ok(variance.value()?.view().mapv(|variance| (variance + epsilon).sqrt()).into())
}
