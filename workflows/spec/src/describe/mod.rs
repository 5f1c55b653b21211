//! Generates the JSON Schema and the argument reference from the field declarations.

mod reference;
mod schema;

pub use reference::reference;
pub use schema::schema;
