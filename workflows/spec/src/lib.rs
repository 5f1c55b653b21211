//! Reads rollset requests, maps them onto ARM and plans changes.
