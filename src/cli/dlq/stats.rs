//! `spillway dlq stats`

use std::collections::BTreeMap;
use std::io::{Write, stdout};

use bytesize::ByteSize;

use crate::cli::output::{age, entries, headed_table, json_line, or_dash};
use crate::config::Source;
use crate::stamp::Stamp;
use crate::store::Stats;
use crate::terms::State;

pub fn run(args: super::Chosen, source: &Source) -> anyhow::Result<()> {
    let filter = args.filter.or_states(&State::OPEN);
    let stats = match super::look(source, &filter)? {
        Some(reader) => reader.db().stats(&filter, Stamp::now())?,
        None => Stats::default(),
    };
    let mut out = stdout().lock();
    if args.json {
        return Ok(json_line(&mut out, &stats)?);
    }
    writeln!(out, "{}, {}", entries(stats.count), ByteSize(stats.bytes))?;
    if stats.count > 0 {
        let upstreams = stats.by_upstream.iter().map(|(name, of)| {
            [
                name.clone(),
                of.count.to_string(),
                ByteSize(of.bytes).to_string(),
                or_dash(of.oldest.map(age)),
            ]
        });
        let sections = [
            headed_table(["UPSTREAM", "ENTRIES", "SIZE", "OLDEST"], upstreams),
            counts("STATE", &stats.by_state),
            counts("CATEGORY", &stats.by_category),
            counts("AGE", &stats.by_age),
        ];
        writeln!(out, "\n{}", sections.join("\n\n"))?;
    }
    Ok(())
}

fn counts(heading: &str, counts: &BTreeMap<impl ToString, u64>) -> String {
    let rows = counts.iter().map(|(name, count)| [name.to_string(), count.to_string()]);
    headed_table([heading, "ENTRIES"], rows)
}
