//! Tests of work_groups.
