//! The declarations, for editors and for people.

mod reference;
mod schema;

pub use reference::reference;
pub use schema::schema;
