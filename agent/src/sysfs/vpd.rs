//! A PCI function's vital product data.

use std::{fs::File, io::Read, path::Path};

/// PCI allows no more.
const LIMIT: u64 = 32 << 10;
const NAME: u8 = 0x82;
const READ_ONLY: u8 = 0x90;

/// `None` if the file cannot be opened yet: udev grants it a moment after the device appears.
/// Reading can take seconds, so callers do it once.
pub fn read(function: &Path) -> Option<Vec<u8>> {
    let mut data = Vec::new();
    // A read that fails part of the way is too slow to repeat.
    let _ = File::open(function.join("vpd")).ok()?.take(LIMIT).read_to_end(&mut data);
    Some(data)
}

/// The value of a read-only field, unless it is blank.
pub fn field(mut data: &[u8], keyword: [u8; 2]) -> Option<&[u8]> {
    let mut fields = loop {
        let (&[tag, low, high], rest) = data.split_first_chunk()?;
        let (body, rest) = rest.split_at_checked(u16::from_le_bytes([low, high]).into())?;
        match tag {
            READ_ONLY => break body,
            NAME => data = rest,
            _ => return None,
        }
    };
    loop {
        let (&[first, second, length], rest) = fields.split_first_chunk()?;
        let (value, rest) = rest.split_at_checked(length.into())?;
        if [first, second] == keyword {
            return Some(value.trim_ascii()).filter(|value| !value.is_empty());
        }
        fields = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_found_by_its_place_and_not_by_its_letters() {
        let data = b"\x82\x04\x00V3\x01x\x90\x0e\x00VA\x04V3\x01yV3\x04abc \x78";
        assert_eq!(field(data, *b"V3"), Some(&b"abc"[..]));
        assert_eq!(field(data, *b"SN"), None);
        assert!((0..data.len() - 1).all(|cut| field(&data[..cut], *b"V3").is_none()));
    }
}
