//! Recording and the reverse sweep. Nothing here knows a particular op.

mod backward;
mod gradients;
mod graph;
mod ledger;
mod parameter;
mod recording;
mod runtime;
mod value;
mod var;

pub(crate) use backward::{ActivationBackward, Backward, Gradient};
pub use gradients::Gradients;
pub(crate) use graph::{Described, Detail, Graph, Step};
pub(crate) use ledger::{Entry, LaunchCost, Site};
pub use ledger::{Launch, Ledger, Member, Pass};
pub(crate) use parameter::{FileLayout, Snapshot};
pub use parameter::{Init, Parameter, Role};
pub use recording::{Mode, Tape};
pub use runtime::Runtime;
pub(crate) use runtime::mix_seed;
pub(crate) use value::{Value, channels};
pub use var::Var;
pub(crate) use var::{Deferred, Operand};
