//! A list that comes in pages from a server that may be busy. Part of a list is never used.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use anyhow::{Result, ensure};
use backon::Retryable;
use reqwest::RequestBuilder;
use topofleet_common::{NodeName, report::Instance, service::backoff};
use topofleet_topology::ListedInstance;

use crate::sources::remote::{
    MOST_ENTRIES,
    http::{Refusal, Reply, Session},
};

/// The largest cluster, at the smallest page that any cloud gives, three times over.
const MOST_PAGES: usize = 10_000;
/// For one page. Starting a long list again would only meet the same rate limit.
const RETRIES: usize = 3;
/// A longer `Retry-After` fails the fetch, and the source's own timer then waits for it.
const LONGEST_RETRY: Duration = Duration::from_secs(10);

pub struct Pages<T> {
    /// By ID, so that the server's order makes no answer new.
    items: BTreeMap<String, T>,
    /// Empty for the first page, and `None` after the last.
    next: Option<String>,
    used: HashSet<String>,
}

impl<T> Pages<T> {
    pub fn new() -> Self {
        Self { items: BTreeMap::new(), next: Some(String::new()), used: HashSet::new() }
    }

    /// The token of the page to ask for, which is empty for the first.
    pub fn token(&self) -> Option<String> {
        self.next.clone()
    }

    pub fn count(&self) -> usize {
        self.items.len()
    }

    pub fn add(
        &mut self,
        items: impl IntoIterator<Item = (String, T)>,
        next: Option<String>,
    ) -> Result<()> {
        self.next = next.filter(|token| !token.is_empty());
        let is_new = self.next.as_ref().is_none_or(|token| self.used.insert(token.clone()));
        ensure!(is_new, "the server repeats a page token, so its list has no end");
        for (id, item) in items {
            ensure!(!id.is_empty(), "the list has an entry with no ID");
            let is_new = self.items.insert(id, item).is_none();
            ensure!(is_new, "the list has an entry twice; did it change between pages?");
        }
        ensure!(
            self.used.len() < MOST_PAGES && self.items.len() <= MOST_ENTRIES,
            "the list is over the limit of {MOST_PAGES} pages or {MOST_ENTRIES} entries"
        );
        Ok(())
    }

    /// For a list that only adds to another, and so may be empty.
    pub fn into_map(self) -> BTreeMap<String, T> {
        self.items
    }

    pub fn finish(self) -> Result<impl Iterator<Item = (String, T)>> {
        ensure!(
            !self.items.is_empty(),
            "the list of instances is empty; check the region and the account"
        );
        Ok(self.items.into_iter())
    }
}

/// A query's parameter for a page's token, which the first page has none of.
pub fn page<'a>(key: &'a str, token: &'a str) -> Vec<(&'a str, &'a str)> {
    Vec::from_iter((!token.is_empty()).then_some((key, token)))
}

/// Leaves out the names that no node can have.
pub fn listed<'a>(
    instance: Instance,
    names: impl IntoIterator<Item = &'a String>,
) -> ListedInstance {
    let mut names: Vec<NodeName> = names.into_iter().filter_map(|name| name.parse().ok()).collect();
    names.dedup();
    ListedInstance { instance, names }
}

/// Tries again while the server is busy or failing.
pub async fn retried<T, F: Future<Output = Result<T>>>(attempt: impl FnMut() -> F) -> Result<T> {
    let asked = |error: &anyhow::Error| error.downcast_ref().and_then(Refusal::retry_after);
    attempt
        .retry(backoff(Duration::from_secs(2), LONGEST_RETRY).with_max_times(RETRIES))
        .when(|error| {
            error.downcast_ref().is_some_and(Refusal::is_transient)
                && asked(error).is_none_or(|pause| pause <= LONGEST_RETRY)
        })
        .adjust(|error, pause| pause.map(|own| asked(error).map_or(own, |pause| pause.max(own))))
        .await
}

/// Sends a request, which is made afresh for each try.
pub async fn send_retrying(
    session: &Session,
    request: impl Fn() -> Result<RequestBuilder>,
) -> Result<Reply> {
    retried(|| {
        let request = request();
        async move { session.send(request?.build()?).await }
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pages: &[(&[&str], &str)]) -> Result<Vec<String>> {
        let mut list = Pages::new();
        for (ids, next) in pages {
            assert!(list.token().is_some());
            list.add(ids.iter().map(|id| (id.to_string(), ())), Some(next.to_string()))?;
        }
        assert_eq!(list.token(), None);
        Ok(list.finish()?.map(|(id, ())| id).collect())
    }

    #[test]
    fn a_list_is_whole_and_in_one_order_or_else_a_failure() {
        assert_eq!(read(&[(&["b"], "2"), (&[], "3"), (&["a"], "")]).unwrap(), ["a", "b"]);
        let cause = |pages: &[(&[&str], &str)]| read(pages).unwrap_err().to_string();
        assert!(cause(&[(&["a"], "2"), (&["b"], "3"), (&["c"], "2")]).contains("repeats"));
        assert!(cause(&[(&["a"], "2"), (&["a"], "")]).contains("twice"));
        assert!(cause(&[(&[], "")]).contains("empty"));
    }
}
