//! A topology as a picture.
