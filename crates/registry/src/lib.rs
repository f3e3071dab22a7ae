//! Chooses an Inferrite backend for each layer and keeps the reason for every refusal.
