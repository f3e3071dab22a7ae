//! Tests of phone.
