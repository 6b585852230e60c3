use std::{cell::Cell, collections::BTreeSet};

use proptest::{array::uniform, prelude::*, sample::select};

use super::*;
use crate::model::{SeedBlock, SeedSwitch};

fn nodes(list: &str) -> Vec<NodeName> {
    list.split(',').map(|name| name.parse().unwrap()).collect()
}

/// `leaf=node,node` and `switch:child,child`, separated by spaces.
fn tree(text: &str) -> Grouping {
    let switch = |word: &str| match (word.split_once('='), word.split_once(':')) {
        (Some((name, list)), _) => {
            SeedSwitch { name: name.into(), nodes: nodes(list), children: Vec::new() }
        }
        (_, Some((name, list))) => {
            let children = list.split(',').map(String::from).collect();
            SeedSwitch { name: name.into(), nodes: Vec::new(), children }
        }
        _ => panic!("{word}"),
    };
    Grouping::of_file(&text.split_whitespace().map(switch).collect::<Vec<_>>(), &[])
}

fn blocks(text: &str) -> Grouping {
    let block = |word: &str| {
        let (name, list) = word.split_once('=').unwrap();
        SeedBlock { name: name.into(), nodes: nodes(list) }
    };
    Grouping::of_file(&[], &text.split(' ').map(block).collect::<Vec<_>>())
}

#[test]
fn names_spellings_and_idle_switches_do_not_count() {
    let old = tree("a=n1,n2 b=n3,n4 top:a,b");
    let diff = Diff::of(&old, &tree("b=N1.example.org,n2 a=n3,n4 p:a top:p,b above:top"));
    assert!(diff.is_empty(), "{diff}");
    assert_eq!(diff.summary(), "same grouping, 2 names changed");
}

#[test]
fn nodes_that_get_a_place_have_moved() {
    let diff = Diff::of(&tree("unplaced=n1,n2"), &tree("a=n1,n2"));
    assert_eq!(diff.to_string(), "2 nodes changed leaf\n  ~ n[1-2]: leaf unplaced -> a\n");
}

#[test]
fn a_name_in_another_domain_is_another_node() {
    let diff = Diff::of(&tree("a=n1.prod,n2"), &tree("a=n1.lab,n2"));
    assert_eq!((diff.removed, diff.added), (nodes("n1.prod"), nodes("n1.lab")));
}

#[test]
fn a_node_that_moves_to_another_pod_is_one_change() {
    let upper = "p:a,b q:c,d top:p,q";
    let old = tree(&format!("a=n1,n2,n3 b=n4,n5 c=n6,n7 d=n8,n9 {upper}"));
    let new = tree(&format!("a=n1,n2 b=n4,n5 c=n3,n6,n7 d=n8,n10 {upper}"));
    assert_eq!(
        Diff::of(&old, &new).to_string(),
        "1 node added, 1 node removed, 1 node changed leaf\n  + n10\n  - n9\n  ~ n3: leaf a -> c\n"
    );
}

#[test]
fn a_leaf_that_moves_takes_its_nodes_along() {
    let leaves = "a=n1,n2 b=n3,n4 c=n5,n6 d=n7,n8 e=n9";
    let old = tree(&format!("{leaves} p:a,b,c q:d,e top:p,q"));
    let diff = Diff::of(&old, &tree(&format!("{leaves} p:a,b q:c,d,e top:p,q")));
    assert_eq!(diff.to_string(), "2 nodes changed upper switch\n  ~ n[5-6]: parent p -> q\n");
}

#[test]
fn the_half_of_a_split_block_that_kept_its_name_stayed() {
    let diff = Diff::of(&blocks("r=n1,n2,n3,n4"), &blocks("r-7=n1,n2 r=n3,n4"));
    assert_eq!(diff.to_string(), "2 nodes changed block\n  ~ n[1-2]: block r -> r-7\n");
}

#[test]
fn block_order_is_noted_and_a_tree_is_not_compared_with_blocks() {
    let old = blocks("a=n1 b=n2");
    assert_eq!(Diff::of(&old, &blocks("b=n2 a=n1")).summary(), "same grouping, blocks reordered");
    assert_eq!(Diff::of(&old, &tree("all=n1,n2")), Diff::default());
}

#[test]
fn a_loop_in_a_file_is_cut() {
    let looped = tree("a=n1 b=n2 p:a,b,q,p q:p");
    assert!(Diff::of(&looped, &tree("a=n1 b=n2 p:a,b")).is_empty());
}

#[test]
fn a_diff_is_empty_exactly_when_the_sets_of_nodes_are_equal() {
    type Shape = ([usize; 4], [Option<usize>; 3]);
    fn build((leaves, parents): Shape) -> (Grouping, [BTreeSet<BTreeSet<NodeName>>; 2]) {
        let mut grouping = tree("l0=x l1=x l2=x p0:- p1:- top:p0,p1");
        let forest = &mut grouping.tree;
        let homes = leaves.map(|leaf| grouping::Home { leaf: Some(leaf), block: None });
        grouping.nodes = nodes("n1,n2,n3,n4").into_iter().zip(homes).collect();
        forest.parents[..3].copy_from_slice(&parents);
        let under = |set| {
            let below = grouping
                .nodes
                .iter()
                .filter(|(_, home)| forest.path(home.leaf.unwrap()).any(|a| a == set));
            below.map(|(node, _)| node.clone()).collect::<BTreeSet<_>>()
        };
        let sets = [0..3, 0..6].map(|sets| sets.map(under).filter(|set| !set.is_empty()).collect());
        (grouping, sets)
    }
    let shape = || (uniform(0..3_usize), uniform(select(&[None, Some(3), Some(4), Some(5)])));
    let equal = Cell::new(0);
    proptest!(ProptestConfig::with_cases(3000), |(old in shape(), new in shape())| {
        let ((old, old_sets), (new, new_sets)) = (build(old), build(new));
        prop_assert_eq!(Diff::of(&old, &new).is_empty(), old_sets == new_sets);
        equal.set(equal.get() + usize::from(old_sets == new_sets));
    });
    assert!(equal.get() > 20, "only {} equal pairs were tried", equal.get());
}
