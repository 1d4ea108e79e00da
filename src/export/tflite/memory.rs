//! The memory that running a subgraph takes.

use std::cmp::Reverse;
use std::ops::Range;

use super::schema::Code;
use super::subgraph::{Operator, Subgraph};

/// TFLite Micro starts each buffer on a multiple of this.
const ALIGNMENT: usize = 16;
/// What it keeps for the interpreter, and for each tensor, op and channel of a filter. These are
/// above the sizes on 64 bits, and leave room for the sums that Arm's kernels keep.
const FIXED_BYTES: usize = 4096;
const TENSOR_BYTES: usize = 32;
const OP_BYTES: usize = 256;
const CHANNEL_BYTES: usize = 12;

struct Buffer {
    bytes: usize,
    /// The ops during which it is in use.
    life: Range<usize>,
}

impl Subgraph {
    /// The most bytes of activations that are in use at once.
    pub fn peak_activation_bytes(&self) -> usize {
        let mut in_use = vec![0; self.operators.len()];
        for Buffer { bytes, life } in self.activations() {
            in_use[life].iter_mut().for_each(|total| *total += bytes);
        }
        in_use.into_iter().max().unwrap_or(0)
    }

    /// An arena in which TFLite Micro can run it.
    pub fn arena_bytes(&self) -> usize {
        let scratch = self.operators.iter().map(|op| self.scratch_bytes(op)).max().unwrap_or(0);
        let filters = self.operators.iter().filter(|op| {
            matches!(op.code, Code::CONV_2D | Code::DEPTHWISE_CONV_2D | Code::TRANSPOSE_CONV)
        });
        let channels: usize = filters.map(|op| self.values[op.output].shape[3]).sum();
        let kept = FIXED_BYTES
            + TENSOR_BYTES * self.values.len()
            + OP_BYTES * self.operators.len()
            + CHANNEL_BYTES * channels;
        // Planning takes about as much as is kept, in the room that the activations get later.
        ((packed_bytes(self.activations()) + scratch).max(kept) + kept).next_multiple_of(1024)
    }

    fn activations(&self) -> Vec<Buffer> {
        let mut lives = vec![0..0; self.values.len()];
        for (op, Operator { inputs, output, .. }) in self.operators.iter().enumerate() {
            lives[*output] = op..op + 1;
            inputs.iter().for_each(|&input| lives[input].end = op + 1);
        }
        self.outputs.iter().for_each(|&output| lives[output].end = self.operators.len());
        let computed = self.values.iter().zip(lives).filter(|(value, _)| value.data.is_none());
        computed.map(|(value, life)| Buffer { bytes: value.bytes(), life }).collect()
    }

    fn scratch_bytes(&self, Operator { code, inputs, output, .. }: &Operator) -> usize {
        let filter = || &self.values[inputs[1]];
        ALIGNMENT
            + match *code {
                Code::MEAN | Code::SUM | Code::TRANSPOSE_CONV => 4 * self.values[*output].len(),
                Code::BATCH_MAT_MUL => {
                    inputs.iter().map(|&input| 2 * self.values[input].bytes()).sum()
                }
                Code::AVERAGE_POOL_2D => 4 * self.values[*output].shape[3],
                // Arm's kernels unroll a few windows.
                Code::CONV_2D => 4 * filter().len() / filter().shape[0],
                Code::DEPTHWISE_CONV_2D => 2 * filter().len(),
                _ => 0,
            }
    }
}

/// As TFLite Micro lays them out: the largest first, each in the first gap that it fits.
fn packed_bytes(mut buffers: Vec<Buffer>) -> usize {
    buffers.iter_mut().for_each(|buffer| buffer.bytes = buffer.bytes.next_multiple_of(ALIGNMENT));
    // Among equals, the one that comes last in the file is first.
    buffers.reverse();
    buffers.sort_by_key(|buffer| Reverse(buffer.bytes));
    // For each op, the start and end of each buffer that is in use.
    let mut taken = vec![Vec::new(); buffers.iter().map(|it| it.life.end).max().unwrap_or(0)];
    for Buffer { bytes, life } in buffers {
        let (mut others, mut start): (Vec<[usize; 2]>, _) = (taken[life.clone()].concat(), 0);
        others.sort_unstable();
        for [first, end] in others {
            if first < start + bytes {
                start = start.max(end);
            }
        }
        taken[life].iter_mut().for_each(|places| places.push([start, start + bytes]));
    }
    taken.into_iter().flatten().map(|[_, end]| end).max().unwrap_or(0)
}
