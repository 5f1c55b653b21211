//! The workflows that deploy and roll Azure VM scale sets.
