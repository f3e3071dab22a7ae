//! Which axes of an input are a picture's rows, columns and channels.

/// Whether an input is shaped like one picture.
pub fn takes_picture(_port: &inferrite::Port) -> bool {
    todo!()
}
