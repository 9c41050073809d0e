//! Text and addresses as words that compare as they do.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

pub(super) const MAX_TEXT_BYTES: usize = 256;

/// Text is a number with a digit for each byte. Counting only the bytes that a table uses spreads its values
/// evenly, and fits 17 decimal digits in a word.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Alphabet {
    pub least: u8,
    pub most: u8,
    pub longest: usize,
}

impl Alphabet {
    pub fn of<'a>(values: impl Iterator<Item = &'a str>, so_far: Option<Self>) -> Option<Self> {
        values.filter(|value| !value.is_empty()).fold(so_far, |alphabet, value| {
            let Self { least, most, longest } = alphabet.unwrap_or(Self { least: u8::MAX, most: 0, longest: 0 });
            let (least, most) = value.bytes().fold((least, most), |(least, most), b| (least.min(b), most.max(b)));
            Some(Self { least, most, longest: longest.max(value.len()) })
        })
    }

    pub fn writer(self) -> Digits {
        // Zero ends a text, and the top digit is above every byte.
        let radix = u64::from(self.most.saturating_sub(self.least)) + 3;
        let powers = std::iter::successors(Some(1u64), |power| power.checked_mul(radix)).collect::<Vec<_>>();
        Digits { alphabet: self, radix, per_word: powers.len() - 1, powers }
    }
}

pub(super) struct Digits {
    alphabet: Alphabet,
    radix: u64,
    per_word: usize,
    powers: Vec<u64>,
}

impl Digits {
    pub fn words(&self) -> usize {
        self.alphabet.longest.div_ceil(self.per_word).max(1)
    }

    /// Fills zeroed `words`, and says whether the text lies just after them, and not at them.
    #[inline]
    pub fn write(&self, text: &[u8], words: &mut [u64]) -> bool {
        let Alphabet { least, most, longest } = self.alphabet;
        for (chunk, word) in text[..text.len().min(longest)].chunks(self.per_word).zip(words) {
            let mut sum = 0;
            for (&byte, power) in chunk.iter().zip(self.powers[..self.per_word].iter().rev()) {
                if !(least..=most).contains(&byte) {
                    *word = sum + if byte > most { (self.radix - 1) * power } else { 0 };
                    return true;
                }
                sum += (u64::from(byte - least) + 1) * power;
            }
            *word = sum;
        }
        text.len() > longest
    }

    /// Turns the words of a prefix of this length into the first point past all that begin with it.
    pub fn step_past(&self, length: usize, words: &mut [u64]) {
        let last = length - 1;
        words[last / self.per_word] += self.powers[self.per_word - 1 - last % self.per_word];
    }
}

/// An address at the top of 128 bits. The two families are searched apart.
#[derive(Clone, Copy, Default)]
pub(super) struct Address {
    pub bits: u128,
    pub is_v6: bool,
}

impl From<IpAddr> for Address {
    fn from(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(address) => Self { bits: u128::from(address.to_bits()) << 96, is_v6: false },
            IpAddr::V6(address) => Self { bits: address.to_bits(), is_v6: true },
        }
    }
}

impl Address {
    pub fn from_integer(number: i128) -> Option<Self> {
        Some(IpAddr::V4(Ipv4Addr::from_bits(number.try_into().ok()?)).into())
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
        Some(v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?.into())
    }

    /// `onward` is the text and whatever follows it in memory.
    #[inline]
    pub fn parse_in_place(text: &str, onward: &[u8]) -> Option<Self> {
        let dotted = onward.first_chunk().and_then(|bytes| parse_dotted(bytes, text.len()));
        dotted.map(|bits| Self { bits: u128::from(bits) << 96, is_v6: false }).or_else(|| Self::parse(text))
    }

    fn parse(text: &str) -> Option<Self> {
        let text = text.trim_ascii();
        text.parse::<IpAddr>().ok().map(Self::from).or_else(|| Self::from_integer(text.parse().ok()?))
    }

    /// A network's first address, and the first after it unless there is none. A bare address is a network of one.
    pub fn parse_network(text: &str) -> Result<(Self, Option<Self>), &'static str> {
        let (address, length) = text.trim().split_once('/').map_or((text.trim(), None), |(a, b)| (a, Some(b)));
        let invalid = "is not a network such as 192.0.2.0/24 or 2001:db8::/32";
        let written: IpAddr = address.parse().map_err(|_| invalid)?;
        let width = if written.is_ipv4() { Ipv4Addr::BITS } else { Ipv6Addr::BITS };
        let length = length.map_or(Ok(width), str::parse).ok().filter(|&length| length <= width).ok_or(invalid)?;
        let first = Self::from(written);
        let host_bits = "has bits set past its length";
        let length =
            if first.is_v6 { length } else { (length + Ipv4Addr::BITS).checked_sub(width).ok_or(host_bits)? };
        let hosts = u128::MAX.unbounded_shr(length);
        let past = (first.bits | hosts).checked_add(1).map(|bits| Self { bits, ..first });
        if first.bits & hosts == 0 { Ok((first, past)) } else { Err(host_bits) }
    }
}

/// An IPv4 address in the first `length` bytes. The standard parser branches on every digit, and so takes longer than
/// all the rest of a lookup.
#[inline(always)]
fn parse_dotted(bytes: &[u8; 16], length: usize) -> Option<u32> {
    let (mut address, mut used, mut is_valid) = (0, 0, true);
    for is_last in [false, false, false, true] {
        let word = u32::from_le_bytes(*bytes[used..].first_chunk()?);
        let digits = word ^ u32::from_le_bytes(*b"0000");
        let mut count = ((digits.wrapping_add(0x7676_7676) | digits) & 0x8080_8080 | 1 << 31).trailing_zeros() / 8;
        if is_last {
            count = count.min(length.saturating_sub(used) as u32);
        } else {
            is_valid &= (word >> (8 * count)) as u8 == b'.';
        }
        let [hundreds, tens, ones, _] = (digits << (24 - 8 * count)).to_le_bytes().map(u32::from);
        let octet = 100 * hundreds + 10 * tens + ones;
        is_valid &= (octet >= [256, 0, 10, 100][count as usize]) & (octet < 256);
        (address, used) = (address << 8 | octet, used + count as usize + 1);
    }
    (is_valid & (used == length + 1)).then_some(address)
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 20_000, ..super::tests::config() })]
    #[test]
    fn dotted_addresses_parse_as_the_standard_library_does(
        text in "([0-2]?[0-9]{1,2}[.]){3}[0-2]?[0-9]{1,2}[\\x00.1é]?|[0125./:\\x00ÿ]{0,17}",
        after in "[0-9.]{16}",
    ) {
        let onward = [text.as_bytes(), after.as_bytes()].concat();
        let expected = text.parse::<Ipv4Addr>().ok().map(Ipv4Addr::to_bits);
        proptest::prop_assert_eq!(parse_dotted(onward.first_chunk().unwrap(), text.len()), expected);
    }
}
