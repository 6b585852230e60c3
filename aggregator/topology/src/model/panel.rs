//! The labels on a switch's front panel, and the logical ports that they stand for.

use topofleet_common::{SmolStr, cabling::Switch};

/// How a model of switch labels its ports.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Panel {
    #[default]
    Unknown,
    /// Its ports have names, such as `swp1s0`, which are compared as text.
    Named,
    /// A label is the port's number, as on a QM8700.
    Numbered,
    /// A QM8700 with two logical ports for each cage.
    SplitQuantum,
    /// A QM9700, with two ports in each cage.
    Quantum2,
    /// One with two logical ports for each of those.
    SplitQuantum2,
    /// A Q3400, whose cages are `swN`.
    Quantum3,
    Director,
}

/// Where a Q3400's port for UFM is counted.
const FNM_CAGE: u32 = 73;

/// What a label says, whatever the switch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Label {
    /// `17`, `P17`, `Port 1/17/2`.
    Numbers(Vec<u32>),
    /// `sw17p2`.
    Cage([u32; 2]),
    /// `L16/U2/P20`, `Blade 16_Port 2/20`, `L3/P7`.
    Blade(Vec<u32>),
    Text,
}

/// The logical ports that a label can be.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Readings {
    /// The first reading takes the label as it is written. The second takes a leading 1 for the
    /// chip, or on a split switch a bare number for the logical port.
    pub ports: [Option<u32>; 2],
    /// It could also mean something else, such as a whole cage.
    pub doubtful: bool,
}

/// `17` for `Port 17`.
pub fn without_port(label: &str) -> &str {
    let rest = ["port", "ib port"].iter().find_map(|word| {
        label.get(..word.len()).filter(|it| it.eq_ignore_ascii_case(word))?;
        let rest = &label[word.len()..];
        rest.starts_with(|next: char| next == ' ' || next.is_ascii_digit()).then_some(rest)
    });
    rest.map_or(label, str::trim_start)
}

impl Label {
    pub fn parse(text: &str) -> Self {
        let text = without_port(text).to_ascii_lowercase().replace(' ', "");
        let number = |part: &str| part.parse::<u16>().ok().map(u32::from);
        let numbers = |text: &str, letters: &[char]| -> Option<Vec<u32>> {
            text.split('/').map(|part| number(part.trim_start_matches(letters))).collect()
        };
        // A chip that is one plane of the port.
        let text = match text.split_once('/') {
            Some(("u1" | "u2" | "u3" | "u4", rest)) => rest,
            _ => &text,
        };
        let label = if text == "fnm1" {
            Some(Self::Cage([FNM_CAGE, 1]))
        } else if let Some((cage, port)) = text.strip_prefix("sw").and_then(|it| it.split_once('p'))
        {
            number(cage).zip(number(port)).map(|pair| Self::Cage(pair.into()))
        } else if let Some(rest) = text.strip_prefix("blade").or(text.strip_prefix('l')) {
            let rest = rest.replace("_port", "/").replace("port", "/").replace('-', "/");
            numbers(&rest, &['u', 'p']).map(Self::Blade)
        } else {
            numbers(text.strip_prefix("ib").unwrap_or(text), &['p']).map(Self::Numbers)
        };
        label.unwrap_or(Self::Text)
    }
}

impl Panel {
    /// By the model in its description, else by its chip, else by its number of ports.
    pub fn of(switch: &Switch) -> Self {
        let model = switch.description.strip_prefix("MF0;").and_then(|it| it.split_once(':'));
        let model = model.map_or("", |(_, model)| model);
        if model.split('/').skip(1).any(|slot| slot.starts_with(['L', 'S'])) {
            return Self::Director;
        }
        let named = [("QM87", 1), ("QM97", 2), ("Q3", 3)].iter().find(|it| model.contains(it.0));
        let generation = match (named, switch.device_id, switch.port_count) {
            (Some(&(_, generation)), ..) => generation,
            (_, 0xd2f0, _) | (_, 0, 41 | 81) => 1,
            (_, 0xd2f2, _) | (_, 0, 65 | 129) => 2,
            (_, 0xd2f4, _) => 3,
            (_, 0, _) if model.is_empty() => return Self::Unknown,
            _ => return Self::Numbered,
        };
        // Some tools do not count the last port, which is the chip's own.
        match (generation, switch.port_count) {
            (1, 80 | 81) => Self::SplitQuantum,
            (1, _) => Self::Numbered,
            (2, 128 | 129) => Self::SplitQuantum2,
            (2, _) => Self::Quantum2,
            _ => Self::Quantum3,
        }
    }

    /// The highest logical port that the model is known to have.
    pub fn last_port(self) -> u32 {
        match self {
            Self::Quantum2 => 64,
            Self::SplitQuantum => 80,
            Self::SplitQuantum2 => 128,
            Self::Quantum3 => 2 * FNM_CAGE - 1,
            _ => 0,
        }
    }

    pub fn readings(self, label: &Label) -> Readings {
        let (ports, doubtful) = match label {
            Label::Cage(place) => ([self.port(place), None], false),
            Label::Numbers(numbers) => match numbers[..] {
                [number @ (1..)] if self == Self::SplitQuantum => {
                    ([self.port(numbers), Some(number)], false)
                }
                [1, ref rest @ ..] if !rest.is_empty() => {
                    let own = self.port(numbers);
                    let has_cages = !matches!(self, Self::Numbered | Self::SplitQuantum);
                    ([own, self.port(rest)], own.is_none() && rest.len() == 1 && has_cages)
                }
                _ => ([self.port(numbers), None], false),
            },
            _ => Default::default(),
        };
        let differ = matches!(ports, [Some(one), Some(other)] if one != other);
        Readings { ports, doubtful: doubtful || differ }
    }

    fn port(self, place: &[u32]) -> Option<u32> {
        use Panel::*;
        Some(match (self, place) {
            (SplitQuantum, &[cage @ (1..)]) => 2 * cage - 1,
            (_, &[number @ (1..)]) => number,
            (SplitQuantum2, &[cage @ (1..), port @ 1..=2]) => 4 * cage + 2 * port - 5,
            (SplitQuantum2, &[cage @ (1..), port @ 1..=2, half @ 1..=2]) => {
                4 * cage + 2 * port + half - 6
            }
            (Unknown | SplitQuantum | Quantum2 | Quantum3, &[cage @ (1..), port @ 1..=2]) => {
                2 * cage + port - 2
            }
            _ => return None,
        })
    }

    /// What the panel says beside a port that findings call `port`. `None` if that is not known.
    pub fn label(self, port: &str) -> Option<SmolStr> {
        if self == Self::Director {
            let (slot, number) = port.split_once('/').filter(|_| port.starts_with('L'))?;
            let (blade, chip) = slot.split_once('-').unwrap_or((slot, "U1"));
            return Some(format!("{blade}/{chip}/P{}", number.parse::<u8>().ok()?).into());
        }
        let index = port.parse::<u32>().ok().and_then(|number| number.checked_sub(1));
        let label = match (self, index) {
            (Self::Named | Self::Numbered, _) if !port.is_empty() => port.into(),
            (Self::SplitQuantum | Self::Quantum2, Some(at)) => {
                format!("1/{}/{}", at / 2 + 1, at % 2 + 1)
            }
            (Self::SplitQuantum2, Some(at)) => {
                format!("1/{}/{}/{}", at / 4 + 1, at / 2 % 2 + 1, at % 2 + 1)
            }
            (Self::Quantum3, Some(at)) if at + 1 == self.last_port() => "FNM1".into(),
            (Self::Quantum3, Some(at)) => format!("sw{}p{}", at / 2 + 1, at % 2 + 1),
            _ => return None,
        };
        Some(label.into())
    }
}

#[cfg(test)]
mod tests {
    use super::{Panel::*, *};

    #[test]
    fn labels_give_the_ports_of_the_manuals() {
        for (panel, label, port) in [
            (Numbered, "Port 17", 17),
            (Numbered, "1/17", 17),
            (Numbered, "P17", 17),
            (SplitQuantum, "5/2", 10),
            (SplitQuantum, "1/5/2", 10),
            (Quantum2, "1/17/2", 34),
            (Quantum2, "Port 1/16/1", 31),
            (Quantum2, "IB1/16/1", 31),
            (Quantum2, "17/2", 34),
            (Quantum2, "P62", 62),
            (SplitQuantum2, "1/17/2/2", 68),
            (SplitQuantum2, "1/17/2", 67),
            (Quantum3, "sw17p2", 34),
            (Quantum3, "U3/P34", 34),
            (Quantum3, "FNM1", 145),
        ] {
            let Readings { ports, doubtful } = panel.readings(&Label::parse(label));
            assert_eq!((ports[0].or(ports[1]), doubtful), (Some(port), false), "{label}");
        }
        assert_eq!(Label::parse("Blade 04_Port 2/20"), Label::Blade(vec![4, 2, 20]));
        assert_eq!(Label::parse("L04/U2/P20"), Label::Blade(vec![4, 2, 20]));
    }

    #[test]
    fn a_label_with_two_meanings_is_doubtful_and_one_with_none_has_no_port() {
        for (panel, label) in [(Quantum2, "1/3"), (SplitQuantum, "1/2"), (SplitQuantum, "7")] {
            assert!(panel.readings(&Label::parse(label)).doubtful, "{label}");
        }
        for (panel, label) in
            [(Numbered, "1/17/2"), (Quantum2, "1/17/3"), (Quantum2, "0"), (Quantum2, "swp1")]
        {
            assert_eq!(panel.readings(&Label::parse(label)).ports, [None; 2], "{label}");
        }
    }

    #[test]
    fn every_label_reads_back_as_its_port() {
        for panel in [SplitQuantum, Quantum2, SplitQuantum2, Quantum3] {
            for port in 1..=panel.last_port() {
                let label = Label::parse(&panel.label(&port.to_string()).unwrap());
                let Readings { ports, doubtful } = panel.readings(&label);
                assert_eq!((ports[0].or(ports[1]), doubtful), (Some(port), false), "{label:?}");
            }
        }
        assert_eq!(Director.label("L16/20").unwrap(), "L16/U1/P20");
    }
}
