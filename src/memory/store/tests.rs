//! Compares the store with a real server.
