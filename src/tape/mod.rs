//! Recording, the backward pass and the ledger. Nothing here knows a particular op.

mod backward;
mod call;
mod contents;
mod gradients;
mod ledger;
mod recording;
mod runtime;
mod var;

pub use backward::Backward;
pub use call::Call;
pub(crate) use contents::{Contents, Lazy};
pub use gradients::Gradients;
pub(crate) use ledger::{Entry, LaunchCost, OpenLaunch, Site};
pub use ledger::{Launch, Ledger, Member, Pass};
pub use recording::{Mode, Tape};
pub use runtime::Runtime;
pub(crate) use runtime::mix_seed;
pub use var::Var;
pub(crate) use var::{Computed, Deferred};
