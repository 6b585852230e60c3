//! Where and when a job ran, from `scontrol` while slurmctld knows it, and else from `sacct`.

use std::{collections::BTreeSet, fmt, path::Path, str::FromStr};

use anyhow::{Context, Result, bail, ensure};
use topofleet_common::{
    Timestamp,
    service::command::{self, Limits},
};

use super::Config;
use crate::clock::{parse_time, wall_time};

/// An array of 10,000 tasks takes about a fifth of this.
const MOST_OUTPUT: usize = 64 << 20;
/// Of a job that was requeued again and again, the latest runs.
const MOST_RUNS: usize = 10;

/// `123`, an array's task `123_4`, or one part of a heterogeneous job `123+1`.
#[derive(Debug, Clone)]
pub struct JobId(String);

impl FromStr for JobId {
    type Err = String;

    /// A step, such as `123.0`, stands for its job.
    fn from_str(text: &str) -> Result<Self, String> {
        let id = text.trim().split('.').next().unwrap_or_default();
        let is_number = |it: &str| it.parse::<u32>().is_ok() && !it.starts_with('+');
        match id.splitn(2, ['_', '+']).all(is_number) {
            true => Ok(Self(id.into())),
            false => Err("a job's id is a number, or 123_4 for a task of an array".into()),
        }
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// A job has several if it was requeued or resized.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Run {
    pub state: String,
    pub hostlist: String,
    pub start: Timestamp,
    /// `None` while it runs.
    pub end: Option<Timestamp>,
}

/// One job, task or part, as either program prints it.
#[derive(Debug, Default)]
struct Record<'a> {
    task: Option<&'a str>,
    state: &'a str,
    nodes: &'a str,
    start: &'a str,
    end: &'a str,
    was_requeued: bool,
}

/// The earliest first. A job that has not started is an error.
pub async fn runs(config: &Config, id: &JobId) -> Result<Vec<Run>> {
    let shown = ask(config, &config.scontrol, &["show", "job", &id.0]).await;
    let current = shown.as_deref().map(from_scontrol).unwrap_or_default();
    let mut runs = into_runs(id, &current, wall_time())?;
    let mut state = current.first().map(|record| record.state.to_owned());
    // Of a job that is completing, slurmctld lists only the nodes that have yet to finish.
    let is_partial = |record: &Record| record.was_requeued || record.state == "COMPLETING";
    if current.is_empty() || current.iter().any(is_partial) {
        let flags = ["--jobs", &id.0, "--allocations", "--duplicates", "--parsable2"];
        let flags = [&flags[..], &["--format=JobID,State,Start,End,NodeList"]].concat();
        let accounted = ask(config, &sacct_command(&config.scontrol), &flags).await;
        let records = accounted.as_deref().map(from_sacct).unwrap_or_default();
        let mut earlier = into_runs(id, &records, wall_time())?;
        for run in runs.iter_mut().filter(|run| run.state == "COMPLETING") {
            if let Some(whole) = earlier.iter().find(|it| it.start == run.start) {
                run.hostlist.clone_from(&whole.hostlist);
            }
        }
        // Accounting lags behind slurmctld.
        earlier.retain(|run| runs.iter().all(|current| run.start < current.start));
        runs.splice(..0, earlier);
        state = state.or(records.last().map(|record| record.state.to_owned()));
        if state.is_none() {
            let why = |answer: &Result<String>| match answer {
                Ok(_) => "it does not list the job".into(),
                Err(error) => format!("{error:#}"),
            };
            bail!("job {id} was not found. scontrol: {}. sacct: {}", why(&shown), why(&accounted));
        }
    }
    ensure!(!runs.is_empty(), "job {id} is {}, and has had no nodes", state.unwrap_or_default());
    Ok(runs.split_off(runs.len().saturating_sub(MOST_RUNS)))
}

/// `sacct` is run as `scontrol` is: from the same folder, or through the same wrapper.
fn sacct_command(scontrol: &[String]) -> Vec<String> {
    let mut words = scontrol.to_vec();
    let Some(word) = words.iter_mut().rfind(|word| Path::new(word).ends_with("scontrol")) else {
        return vec!["sacct".into()];
    };
    *word = Path::new(word).with_file_name("sacct").to_string_lossy().into();
    words
}

async fn ask(config: &Config, program: &[String], arguments: &[&str]) -> Result<String> {
    let mut command = command::from_words(program)?;
    command.args(arguments).envs(config.slurm_conf.iter().map(|path| ("SLURM_CONF", path)));
    // Seconds since 1970 are the same in every time zone, and in the hour that autumn repeats.
    command.env("SLURM_TIME_FORMAT", "%s").env_remove("SLURM_JSON").env_remove("SLURM_YAML");
    let limits = Limits { deadline: config.timeout, output: MOST_OUTPUT };
    let output = command::run(&mut command, limits).await?.success_or_quote()?;
    Ok(String::from_utf8_lossy(&output).into_owned())
}

fn from_scontrol(text: &str) -> Vec<Record<'_>> {
    let records = text.split("\n\n").map(str::trim).filter(|it| it.starts_with("JobId="));
    let record = |text| {
        // A job's name, which ends the first line, is its owner's text and may look like a field.
        let (first, rest) = str::split_once(text, '\n').unwrap_or((text, text));
        let ids = first.split(" JobName=").next().unwrap_or_default();
        Record {
            task: field(ids, "ArrayTaskId"),
            state: field(rest, "JobState").unwrap_or_default(),
            nodes: field(rest, "NodeList").unwrap_or_default(),
            start: field(rest, "StartTime").unwrap_or_default(),
            end: field(rest, "EndTime").unwrap_or_default(),
            was_requeued: field(rest, "Restarts").is_some_and(|count| count != "0"),
        }
    };
    records.map(record).collect()
}

fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}

fn from_sacct(text: &str) -> Vec<Record<'_>> {
    let rows = text.lines().map(|line| line.split('|').collect::<Vec<_>>());
    let records = rows.filter_map(|row| {
        let [id, state, start, end, nodes] = row[..] else { return None };
        // `CANCELLED by 1000`
        let state = state.split(' ').next().unwrap_or_default();
        let task = id.split_once('_').map(|(_, task)| task);
        (id != "JobID").then_some(Record { task, state, nodes, start, end, was_requeued: false })
    });
    records.collect()
}

fn into_runs(id: &JobId, records: &[Record], now: Timestamp) -> Result<Vec<Run>> {
    let tasks: BTreeSet<_> = records.iter().filter_map(|record| record.task).collect();
    ensure!(tasks.len() < 2, "job {id} is an array; name one of its tasks, as in {id}_1");
    let is_none = |text: &str| matches!(text, "" | "(null)" | "None assigned" | "None" | "Unknown");
    let time = |text: &str| {
        let read = (!is_none(text)).then(|| parse_time(text, now)).transpose();
        read.map_err(anyhow::Error::msg).with_context(|| format!("reading job {id}'s time {text}"))
    };
    let mut runs = Vec::<Run>::new();
    for record in records.iter().filter(|it| it.state != "PENDING" && !is_none(it.nodes)) {
        let Some(start) = time(record.start)? else { continue };
        // While it runs, the end is that of its time limit.
        let runs_on = matches!(record.state, "RUNNING" | "SUSPENDED" | "CONFIGURING" | "STOPPED");
        let end = if runs_on { None } else { time(record.end)? };
        match runs.iter_mut().find(|run| run.start == start) {
            // The parts of a heterogeneous job start together.
            Some(run) => {
                run.hostlist += &format!(",{}", record.nodes);
                run.end = run.end.zip(end).map(|(one, other)| one.max(other));
            }
            None => runs.push(Run {
                state: record.state.into(),
                hostlist: record.nodes.into(),
                start,
                end,
            }),
        }
    }
    runs.sort_by_key(|run| run.start);
    Ok(runs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(records: Vec<Record>) -> Result<Vec<String>> {
        let runs = into_runs(&"7".parse().unwrap(), &records, Timestamp(0))?;
        let seconds = |time: Timestamp| time.0 / 1000 - 1_800_000_000;
        let each = runs.iter().map(|Run { state, hostlist, start, end }| {
            format!("{state} {hostlist} {} {:?}", seconds(*start), end.map(seconds))
        });
        Ok(each.collect())
    }

    #[test]
    fn a_jobs_name_and_comment_are_no_fields_and_its_parts_are_one_run() {
        let part = |offset, nodes| {
            format!(
                "JobId=7 HetJobId=7 HetJobOffset={offset} JobName=x NodeList=a ArrayTaskId={offset}\n   \
                 JobState=RUNNING Reason=None\n   StartTime=1800000001 EndTime=1800009999\n   \
                 ReqNodeList=(null) ExcNodeList=b\n   NodeList={nodes}\n   Comment=y NodeList=c\n\n"
            )
        };
        let text = part(0, "n[1-2]") + &part(1, "m1");
        assert_eq!(read(from_scontrol(&text)).unwrap(), ["RUNNING n[1-2],m1 1 None"]);
    }

    #[test]
    fn accounting_gives_each_run_of_a_requeued_job_and_refuses_a_whole_array() {
        let text = "JobID|State|Start|End|NodeList\n7|NODE_FAIL|1800000001|1800000005|n[1-2]\n\
                    7|CANCELLED by 0|1800000200|1800000300|n[2-3]\n7|PENDING|Unknown|Unknown|None assigned\n";
        let runs = read(from_sacct(text)).unwrap();
        assert_eq!(runs, ["NODE_FAIL n[1-2] 1 Some(5)", "CANCELLED n[2-3] 200 Some(300)"]);
        let array = text.replacen("7|", "7_1|", 1).replacen("\n7|", "\n7_2|", 1);
        assert!(read(from_sacct(&array)).unwrap_err().to_string().contains("as in 7_1"));
    }

    #[test]
    fn only_a_jobs_id_reaches_slurm() {
        assert_eq!("12_3.batch".parse::<JobId>().unwrap().0, "12_3");
        for text in ["", "-a", "1,2", "1_", "1_[2-3]", "+1", "1_+2", "1 2"] {
            assert!(text.parse::<JobId>().is_err(), "{text}");
        }
        assert_eq!(
            sacct_command(&["/opt/bin/scontrol".into(), "-Mb".into()]),
            ["/opt/bin/sacct", "-Mb"]
        );
    }
}
