//! Durable runs: checkpoints, claims and wake-ups.
