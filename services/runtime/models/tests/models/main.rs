//! The clients against servers on loopback, asserting both what they send and what they read.

#![cfg(test)]

mod anthropic;
mod attachments;
mod chat;
mod compatible;
mod endings;
mod failures;
mod llama_cpp;
mod probe;
mod quirks;
mod reasoning;
mod resource;
mod responses;
mod schemas;
mod script;
mod server;
mod shapes;
mod support;
mod transport;
