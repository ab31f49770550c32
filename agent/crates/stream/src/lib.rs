//! The format in which a tree of files travels: between agents, and between an agent and the plugin.
//!
//! A sender writes [`Frame`]s, which are instructions to the receiver. Each acts in the receiver's
//! current directory and takes a single [`Name`], so no frame can name a place outside the tree. A
//! few frames ask a question, and get a [`Reply`]. A [`Channel`] carries both.
//!
//! Nothing here needs Linux.

mod channel;
mod checksum;
mod frame;
mod name;
mod pace;

pub use self::{
    channel::{Channel, Connection, MAX_MESSAGE_BYTES},
    checksum::Checksum,
    frame::{
        Attributes, BLOCK_BYTES, Base, Frame, MAX_COMPARED_BYTES, MAX_DATA_BYTES, Reply, Special,
        Summary, Time,
    },
    name::Name,
    pace::{Pace, Paced},
};

/// Names this version of the format. Any change to a message needs a new name, since the encoding
/// does not describe itself.
pub const VERSION: &str = "croft/1";
