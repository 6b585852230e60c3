//! Reads and writes ibnetdiscover's text.
