//! Data sets and batches.
