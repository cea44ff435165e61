//! Sends the same commands and scripts to the store and to a real server, and compares them.

mod commands;
mod documented;
mod scripts;
mod twins;
