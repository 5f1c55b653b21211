//! A local Azure and Functions host, for rollset's demo and tests.
