//! Reads and changes Kubernetes API objects safely.
//!
//! Each concern has one home, so that a fix reaches the agent, static discovery and the plugin:
//!
//! | Concern | Module |
//! |---|---|
//! | Connecting to the API server | [`client`] |
//! | A request's deadline, and the meaning of its failure | [`request`] |
//! | Reading, listing, creating, patching and deleting | [`objects`] |
//! | Adding and removing finalizers | [`finalizer`] |
//! | Watching, and recovering from a failed watch | [`watch`] |
//! | How long to wait before another attempt | [`retry`] |
//! | Reading the fields of objects | [`pv`], [`pvc`], [`pod`], [`node`], [`snapshot`], [`affinity`], [`attributes_class`] |
//! | Caching what a watch reports | [`store`], [`skimmed`], [`classes`], [`changes`] |
//! | Queueing reconciles | [`queue`], [`workers`], [`pacing`] |
//! | Running the agent's tasks | [`supervisor`], [`readiness`], [`task`], [`install`] |
//! | Recording events | [`events`] |
//! | Releasing lost volumes, and saving manifests | [`lost_volume`], [`saved`] |

pub mod affinity;
pub mod attributes_class;
pub mod changes;
pub mod classes;
pub mod client;
pub mod events;
pub mod finalizer;
pub mod install;
pub mod lost_volume;
pub mod node;
pub mod objects;
pub mod pacing;
pub mod pod;
pub mod pv;
pub mod pvc;
pub mod queue;
pub mod readiness;
pub mod request;
pub mod retry;
pub mod saved;
pub mod skimmed;
pub mod snapshot;
pub mod store;
pub mod supervisor;
pub mod task;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod trimmed;
pub mod watch;
pub mod workers;
