//! What a join token allows.

use std::{fs, time::Duration};

use topofleet::fleet::{TokenLimits, trust::token_id};
use topofleet_agent::link::Config;
use topofleet_common::wire::JoinToken;
use topofleet_tests::{wait_for, write};

use crate::rig::{Head, Node, name};

fn token(config: &Config) -> JoinToken {
    fs::read_to_string(config.token_file.as_ref().unwrap()).unwrap().parse().unwrap()
}

#[test]
fn a_token_for_a_hostlist_enrols_no_other_node() {
    let head = Head::start();
    let limits = TokenLimits { nodes: Some("gpu[01-04]".into()), ..TokenLimits::default() };
    let config = head.invite_with(&limits);
    Node::join(&config, "GPU04.example.org", &[1]);
    let outsider = Node::start(&config, "gpu05", &[2]);
    outsider.wait_for_status("limited to other nodes");
    assert_eq!(head.wait_for_finding("agent-refused").nodes, [name("gpu05")]);
}

#[test]
fn an_expired_token_is_refused_and_a_new_one_needs_no_restart() {
    let head = Head::start();
    let limits = TokenLimits { lifetime: Some(Duration::ZERO), ..TokenLimits::default() };
    let config = head.invite_with(&limits);
    let node = Node::start(&config, "n1", &[1]);
    node.wait_for_status("the join token has expired");
    write(config.token_file.unwrap(), token(&head.invite()).reveal());
    node.wait_until_connected();
}

#[test]
fn a_revoked_token_enrols_no_more_but_its_nodes_stay() {
    let head = Head::start();
    let config = head.invite();
    let _enrolled = Node::join(&config, "n1", &[1]);
    head.store().revoke_token(&token_id(token(&config).secret.fingerprint())).unwrap();
    // Enrolling with a token that is new makes the aggregator read the database now.
    Node::join(&head.invite(), "n3", &[3]);
    Node::start(&config, "n2", &[2]).wait_for_status("the join token is revoked");
    assert_eq!(head.visits("n1"), "+");
}

#[test]
fn a_guessed_secret_is_refused_and_raises_no_finding() {
    let head = Head::start();
    let config = head.invite();
    let mut guess = token(&config);
    guess.secret.0[23] ^= 1;
    write(config.token_file.as_ref().unwrap(), guess.reveal());
    let node = Node::start(&config, "n1", &[1]);
    node.wait_for_status("the join token is not known");
    wait_for("more tries", || head.refusals("token-unknown") >= 3);
    assert_eq!(head.finding("agent-refused"), None);
}

#[test]
fn the_secret_is_never_shown_to_another_aggregator() {
    let (head, other) = (Head::start(), Head::start());
    let config = Config { aggregators: vec![other.address().to_string()], ..head.invite() };
    Node::start(&config, "n1", &[1]).wait_for_status("from another authority");
    assert_eq!(other.refusals("token-unknown"), 0);
}

#[test]
fn a_new_token_moves_an_enrolled_node_to_a_new_authority() {
    let mut head = Head::start();
    let config = head.invite_with_disk("disk");
    let node = Node::join(&config, "n1", &[1]);
    head.crash();
    drop(node);
    fs::remove_dir_all(head.path("trust")).unwrap();
    head.restart();
    let node = Node::start(&config, "n1", &[1]);
    node.wait_for_status("from another authority");
    write(config.token_file.unwrap(), token(&head.invite()).reveal());
    head.wait_for_ports("n1", &[1]);
}
