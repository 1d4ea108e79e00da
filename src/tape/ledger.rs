use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::cost::Cost;
use crate::graph::{Family, Label};
use crate::lock;
use crate::tensor::Shape;

/// The part of a step that some work belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pass {
    /// Computing an op's output.
    Forward,
    /// The input gradient of a convolution or a linear layer.
    BackpropInput,
    /// The gradient of its filter.
    BackpropFilter,
    /// Routing a max-pool's gradient by its argmax.
    ArgmaxGrad,
    /// The gradient of any other op.
    Backward,
    /// The optimizer's work. It has bytes and time, and counts no FLOPs.
    Update,
}

impl Pass {
    /// The name in reports, such as `backprop_filter`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Forward => "forward",
            Self::BackpropInput => "backprop_input",
            Self::BackpropFilter => "backprop_filter",
            Self::ArgmaxGrad => "argmax_grad",
            Self::Backward => "backward",
            Self::Update => "update",
        }
    }
}

/// One pass of one op within a [`Launch`].
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    /// The op's name, such as `depthwise_conv2d`.
    pub op: &'static str,
    /// The pass.
    pub pass: Pass,
    /// Its FLOPs by the cost model, over all calls.
    pub flops: u64,
    pub(crate) family: Family,
}

/// The calls of one kernel at one layer. Fused ops share a launch, and its time is not divided
/// between them.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    /// The layer's name. An op with no parameters takes the name of the layer before it.
    pub layer: String,
    /// The shape of the op's output at the first call.
    pub shape: Vec<usize>,
    /// What the launch computes.
    pub members: Vec<Member>,
    /// How often it ran.
    pub calls: u64,
    /// Each input read once and each output written once, over all calls.
    pub bytes: u64,
    /// Measured time over all calls. It is zero in a shape-only run.
    pub seconds: f64,
}

impl Launch {
    /// The FLOPs of all members, and the bytes.
    pub fn cost(&self) -> Cost {
        Cost { flops: self.members.iter().map(|member| member.flops).sum(), bytes: self.bytes }
    }

    /// The members in words, such as `conv2d + batch_norm + relu6 forward`.
    pub fn name(&self) -> String {
        let passes = self.members.chunk_by(|a, b| a.pass == b.pass).map(|members| {
            let ops: Vec<_> = members.iter().map(|member| member.op).collect();
            format!("{} {}", ops.join(" + "), members[0].pass.name())
        });
        passes.collect::<Vec<_>>().join(", ")
    }
}

/// A [`Launch`] in the form in which it is stored and profiled.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub layer: String,
    /// Without the batch.
    pub shape: Vec<usize>,
    /// Each one's op and pass.
    pub members: Vec<(String, Pass)>,
    /// Each one's family. A record of version 1 gets them as it is read.
    #[serde(default)]
    pub families: Vec<Family>,
    pub calls: u64,
    pub flops: u64,
    pub bytes: u64,
    pub seconds: f64,
}

/// Every kernel launch of a [`Runtime`](super::Runtime)'s tapes, with its FLOPs, bytes and time.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    launches: Vec<Launch>,
    /// From the hash of a launch's layer, shape and members to its place.
    places: HashMap<u64, usize>,
}

impl Ledger {
    /// The launches, in the order of their first call.
    pub fn launches(&self) -> &[Launch] {
        &self.launches
    }

    /// The members of all launches.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.launches.iter().flat_map(|launch| &launch.members)
    }

    /// All FLOPs.
    pub fn flops(&self) -> u64 {
        self.members().map(|member| member.flops).sum()
    }

    /// The FLOPs of one pass.
    pub fn flops_of(&self, pass: Pass) -> u64 {
        self.members().filter(|member| member.pass == pass).map(|member| member.flops).sum()
    }

    /// The time of all launches.
    pub fn seconds(&self) -> f64 {
        self.launches.iter().map(|launch| launch.seconds).sum()
    }

    /// Adds another ledger's launches to this one's.
    pub fn merge(&mut self, other: &Ledger) {
        for launch in &other.launches {
            let cost = LaunchCost { members: launch.members.clone(), bytes: launch.bytes };
            self.add(&launch.layer, &launch.shape, &cost, launch.calls, launch.seconds);
        }
    }

    pub(crate) fn entries(&self) -> Vec<Entry> {
        let entry = |launch: &Launch| Entry {
            layer: launch.layer.clone(),
            shape: launch.shape.iter().skip(1).copied().collect(),
            members: launch.members.iter().map(|member| (member.op.into(), member.pass)).collect(),
            families: launch.members.iter().map(|member| member.family).collect(),
            calls: launch.calls,
            flops: launch.cost().flops,
            bytes: launch.bytes,
            seconds: launch.seconds,
        };
        self.launches.iter().map(entry).collect()
    }

    pub(super) fn add(
        &mut self,
        layer: &str,
        shape: &[usize],
        &LaunchCost { ref members, bytes }: &LaunchCost,
        calls: u64,
        seconds: f64,
    ) {
        // The batch is left out, so that a short last one shares its rows.
        let sides = bytemuck::cast_slice(shape.get(1..).unwrap_or_default());
        let site = xxh3_64_with_seed(layer.as_bytes(), xxh3_64_with_seed(sides, 0));
        let key = members.iter().fold(site, |key, member| {
            xxh3_64_with_seed(member.op.as_bytes(), key ^ member.pass as u64)
        });
        let place = *self.places.entry(key).or_insert(self.launches.len());
        let Some(launch) = self.launches.get_mut(place) else {
            let (layer, shape, members) = (layer.to_owned(), shape.to_vec(), members.to_vec());
            return self.launches.push(Launch { layer, shape, members, calls, bytes, seconds });
        };
        for (total, member) in launch.members.iter_mut().zip(members) {
            total.flops = total.flops.saturating_add(member.flops);
        }
        launch.calls += calls;
        launch.bytes = launch.bytes.saturating_add(bytes);
        launch.seconds += seconds;
    }
}

/// The place of an op in a model: its layer, and the shape of its output.
#[derive(Clone, Default)]
pub(crate) struct Site {
    pub layer: Arc<str>,
    pub shape: Shape,
}

impl Site {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The last axis, which is what kernels put in the vector lanes.
    pub fn channels(&self) -> usize {
        self.shape.last().map_or(1, |&last| last.max(1))
    }

    /// A site in the same layer.
    pub fn with_shape(&self, shape: &[usize]) -> Self {
        Self { layer: self.layer.clone(), shape: shape.into() }
    }
}

/// What one call of a kernel is about to do.
#[derive(Clone, Default)]
pub(crate) struct LaunchCost {
    pub members: Vec<Member>,
    pub bytes: u64,
}

impl LaunchCost {
    pub fn new(op: impl Into<Label>, pass: Pass, cost: Cost) -> Self {
        Self { bytes: cost.bytes, ..Self::default() }.with(op, pass, cost.flops)
    }

    /// Adds a member that the same kernel computes.
    pub fn with(mut self, op: impl Into<Label>, pass: Pass, flops: u64) -> Self {
        let Label { name: op, family } = op.into();
        self.members.push(Member { op, pass, flops, family });
        self
    }

    /// Adds a tensor of `floats` elements to what is read or written.
    pub fn moving(mut self, floats: usize) -> Self {
        self.bytes += 4 * floats as u64;
        self
    }

    /// Takes off the bytes that are saved by tensors in bf16, each of which was counted as floats.
    pub fn sparing(mut self, saved: usize) -> Self {
        self.bytes = self.bytes.saturating_sub(saved as u64);
        self
    }
}

/// A kernel that has run, and may still gain members. Dropping it enters it in the ledger.
pub(crate) struct OpenLaunch {
    pub cost: LaunchCost,
    pub(super) site: Site,
    pub(super) seconds: f64,
    pub(super) ledger: Arc<Mutex<Ledger>>,
}

impl Drop for OpenLaunch {
    fn drop(&mut self) {
        lock(&self.ledger).add(&self.site.layer, &self.site.shape, &self.cost, 1, self.seconds);
    }
}
