//! What a head that does not lead should do next. No I/O and no clock.

use super::{
    board::{Look, Member},
    position::{Holding, Relation},
};

#[derive(Debug, PartialEq, Eq)]
pub enum Choice {
    /// Take over what etcd has.
    CatchUp,
    /// Another head leads, and this one has all its commits.
    StandBy,
    /// For another head to do something.
    Wait(String),
    /// For an operator.
    Blocked(String),
    Lead,
    /// Lead, and put this head's state in etcd.
    Fill(Reason),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// It has not been in etcd before, or has run alone since.
    Joins,
    /// etcd was emptied or restored.
    Lost,
    /// An operator said so.
    Imposed,
}

const REMEDY: &str = "`topofleet keep-state local` or `topofleet keep-state etcd` on";

fn revision(number: Option<u64>) -> String {
    number.map_or("no revision".into(), |number| format!("revision {number}"))
}

pub fn choose(me: &Member, look: &Look) -> Choice {
    let others: Vec<_> = look.members.iter().filter(|other| other.name != me.name).collect();
    let relation = |holding: &Holding| look.position().map(|latest| holding.relation(latest));
    match (relation(&me.holding), &look.leader) {
        (_, Some(leader)) if me.imposes => {
            return Choice::Wait(format!(
                "{} has yet to make way for {}",
                leader.value.name, me.name
            ));
        }
        (_, None) if me.imposes => return Choice::Fill(Reason::Imposed),
        (Some(Relation::Behind), _) => return Choice::CatchUp,
        (Some(Relation::Apart), _) => {
            return Choice::Blocked(format!(
                "the state of {0} ({1}) and that in etcd have different histories; {REMEDY} {0} \
                 chooses one",
                me.name,
                revision(me.holding.revision),
            ));
        }
        (Some(Relation::Same), Some(_)) => return Choice::StandBy,
        (_, Some(leader)) => {
            return Choice::Wait(format!("{} is starting to lead, or to stop", leader.value.name));
        }
        (_, None) => {}
    }

    let is_later =
        |other: &&&Member| other.imposes || relation(&other.holding) == Some(Relation::Ahead);
    if relation(&me.holding) != Some(Relation::Same) || others.iter().any(|other| other.imposes) {
        fill(me, &others)
    } else if let Some(other) = others.iter().find(is_later) {
        Choice::Wait(format!("{} has a later state than etcd, and is to put it there", other.name))
    } else if let Some(heir) = heir(me, &others) {
        Choice::Wait(format!("{heir} is taking over"))
    } else if look.checkpoint.is_none() {
        Choice::Fill(Reason::Lost)
    } else {
        Choice::Lead
    }
}

/// The other head that a leader has handed over to, while that one can take over.
fn heir<'a>(me: &'a Member, others: &[&'a Member]) -> Option<&'a String> {
    let named = others.iter().chain([&me]).find_map(|member| member.yields_to.as_ref());
    named.filter(|name| others.iter().any(|other| other.name == **name && other.problem.is_none()))
}

/// etcd has less than this head. Only the head with the latest state may fill it.
fn fill(me: &Member, others: &[&Member]) -> Choice {
    if let Some(other) = others.iter().find(|it| it.imposes || !me.holding.covers(&it.holding)) {
        return match other.imposes || other.holding.covers(&me.holding) {
            true => Choice::Wait(format!("{} is to put its state in etcd", other.name)),
            false => Choice::Blocked(format!(
                "etcd lacks the state, and those of {} ({}) and {} ({}) have different histories; \
                 run `topofleet keep-state local` on the head whose state is to stay",
                me.name,
                revision(me.holding.revision),
                other.name,
                revision(other.holding.revision),
            )),
        };
    }
    let Some(own) = me.holding.position.as_ref().filter(|_| !me.holding.alone) else {
        return Choice::Fill(Reason::Joins);
    };
    let is_here = |name: &str| name == me.name || others.iter().any(|other| other.name == name);
    match own.heads.iter().find(|name| !is_here(name)) {
        None => Choice::Fill(Reason::Lost),
        Some(absent) => Choice::Blocked(format!(
            "etcd was emptied or restored, and {absent} may have a later state than {0}; start it, \
             or run `topofleet keep-state local` on {0}",
            me.name
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::standby::{
        board::{Checkpoint, Stored},
        position::{
            Position,
            tests::{after, holding},
        },
    };

    /// What `a` and then `b` choose, while both run and neither leads.
    fn choices(etcd: Option<&Position>, members: &[Member]) -> Vec<Choice> {
        let look = Look {
            latest: etcd.map(|it| Stored { value: it.clone(), sealed: Vec::new(), lease: 0 }),
            checkpoint: etcd.map(|_| Checkpoint { serial: 0, written: 0, bytes: 0, id: 0 }),
            members: members.into(),
            ..Look::default()
        };
        let bare = |choice| match choice {
            Choice::Wait(_) => WAIT,
            Choice::Blocked(_) => BLOCKED,
            choice => choice,
        };
        members.iter().map(|me| bare(choose(me, &look))).collect()
    }

    const WAIT: Choice = Choice::Wait(String::new());
    const BLOCKED: Choice = Choice::Blocked(String::new());

    fn members<const N: usize>(holdings: [Holding; N]) -> Vec<Member> {
        let named = ["a", "b"].into_iter().zip(holdings);
        named
            .map(|(name, holding)| Member { name: name.into(), holding, ..Member::default() })
            .collect()
    }

    fn early_and_late() -> (Position, Position) {
        let mut early = after(&Position::new(1), 1, 5);
        early.heads = ["a".into(), "b".into()].into();
        (early.clone(), after(&early, 2, 5))
    }

    #[test]
    fn only_the_latest_state_fills_an_etcd_that_lost_it_and_only_with_every_head_heard() {
        let (early, late) = early_and_late();
        let fork = after(&early, 3, 1);
        for etcd in [None, Some(&early)] {
            let both = members([holding(&early), holding(&late)]);
            assert_eq!(choices(etcd, &both), [WAIT, Choice::Fill(Reason::Lost)]);
            assert_eq!(choices(etcd, &members([holding(&late)])), [BLOCKED]);

            let mut forked = members([holding(&late), holding(&fork)]);
            assert_eq!(choices(etcd, &forked), [BLOCKED, BLOCKED]);
            forked[1].imposes = true;
            assert_eq!(choices(etcd, &forked), [WAIT, Choice::Fill(Reason::Imposed)]);
        }
    }

    #[test]
    fn a_folder_with_state_joins_before_a_blank_one_and_after_running_alone() {
        let (early, late) = early_and_late();
        let blank = Holding { is_blank: true, ..Holding::default() };
        let used = Holding { revision: Some(3), ..Holding::default() };
        assert_eq!(choices(None, &members([blank, used])), [WAIT, Choice::Fill(Reason::Joins)]);

        let left = Holding { alone: true, ..holding(&early) };
        let both = members([left, holding(&early)]);
        assert_eq!(choices(Some(&early), &both), [Choice::Fill(Reason::Joins), WAIT]);
        assert_eq!(choices(Some(&late), &both), [BLOCKED, Choice::CatchUp]);
    }

    #[test]
    fn a_handover_goes_to_its_heir_unless_that_cannot_lead() {
        let (early, _) = early_and_late();
        let mut both = members([holding(&early), holding(&early)]);
        both[0].yields_to = Some("b".into());
        assert_eq!(choices(Some(&early), &both), [WAIT, Choice::Lead]);
        both[1].problem = Some("its disk is full".into());
        assert_eq!(choices(Some(&early), &both)[0], Choice::Lead);
    }
}
