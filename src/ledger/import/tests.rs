use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::Value;

use super::*;
use crate::fuzz;
use crate::ledger::model_test::{failure, open};
use crate::ledger::{Context, Export, Spill};
use crate::message::{CHUNK, Request};
use crate::policy::repeat::Repeatable;
use crate::store::{Filter, StoreError};

/// An entry's id and target, its body, and the body before a fix.
type Content = (Uuid, String, Vec<Vec<u8>>);

/// Three entries on four lines: one that was fixed, a large one on two, and a plain one.
struct Exported {
    key: Arc<Key>,
    lines: Vec<Vec<u8>>,
    contents: Vec<Content>,
}

static EXPORTED: LazyLock<Exported> = LazyLock::new(|| {
    with_ledger(async |ledger| {
        for body in ["broken", &"x".repeat(CHUNK + 1), "plain"] {
            // An unknown encoding keeps the body out of the view, which is slow to mask unoptimised.
            let request = Request::of("POST", "/é", &[("content-encoding", "other")], body);
            let (failure, trail) = failure(Outcome::Refused, false);
            let spill = Spill {
                url: "http://api".into(),
                secret_path: false,
                repeatable: Repeatable::Never,
                redeliver_for: None,
                context: Context::default(),
                failure,
                trail,
            };
            let (mut live, _place) =
                ledger.arrive("api", &request, None, tokio::time::Instant::now());
            let id = live.spill(spill).await.unwrap().id;
            if body == "broken" {
                ledger.fix(id, &Bytes::from("fixed").into()).await.unwrap();
            }
        }
        let export = ledger.store.read(|db| {
            let (mut export, mut all) = (Export::new(Filter::default()), Vec::new());
            while let piece = export.next_piece(db)?
                && !piece.is_empty()
            {
                all.extend(piece);
            }
            Ok(all)
        });
        let lines =
            export.await.unwrap().split_inclusive(|byte| *byte == b'\n').map(Vec::from).collect();
        Exported { key: ledger.store.key.clone(), lines, contents: contents(ledger).await }
    })
});

fn with_ledger<T>(run: impl AsyncFnOnce(&Ledger) -> T) -> T {
    let dir = tempfile::tempdir().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async { run(&*open(dir.path()).await).await })
}

async fn contents(ledger: &Ledger) -> Vec<Content> {
    let reading = ledger.store.read(|db| {
        let mut contents = Vec::new();
        db.each::<StoreError>(Filter::default(), |entry| {
            let whole = |body| Ok(db.chunks(entry.id, body).collect::<Result<Vec<_>>>()?.concat());
            let bodies = [entry.body].into_iter().chain(entry.original_body).map(whole);
            contents.push((entry.id, db.dossier(&entry)?.target, bodies.collect::<Result<_>>()?));
            Ok(())
        })?;
        Ok(contents)
    });
    reading.await.unwrap()
}

fn import(lines: &[Vec<u8>]) -> (Imported, Vec<Content>) {
    let (text, key) = (lines.concat(), &EXPORTED.key);
    with_ledger(async |ledger| {
        (ledger.import(&text[..], key).await.unwrap(), contents(ledger).await)
    })
}

#[test]
fn an_entry_that_breaks_off_before_another_is_reported() {
    let Exported { lines, contents, .. } = &*EXPORTED;
    let (result, _) = import(&[lines[1].clone(), lines[3].clone()]);
    let error = format!("line 2: the rest of entry {} is missing before it", contents[1].0);
    assert_eq!((result.imported, result.errors), (1, vec![error]));
}

#[test]
fn a_body_cannot_be_dropped_or_swapped_for_its_original() {
    for moved_to in ["elsewhere", "body"] {
        let mut line: Value = serde_json::from_slice(&EXPORTED.lines[0]).unwrap();
        line["sealed"][moved_to] = line["sealed"]["original"].take();
        let (result, _) = import(&[line.to_string().into()]);
        assert_eq!(result.errors, ["line 1: its body is not the one that was exported"]);
    }
}

proptest! {
    #![proptest_config(fuzz::config(4))]

    #[test]
    fn fuzz_a_damaged_export_imports_exactly_or_says_where_it_failed(
        edits in prop::collection::vec((0..4usize, 0..5, any::<Index>(), any::<u8>()), 1..3),
    ) {
        const ENTRY_OF_LINE: [usize; 4] = [0, 1, 1, 2];
        let (mut lines, mut is_touched) = (EXPORTED.lines.clone(), [false; 3]);
        for (number, kind, at, byte) in edits {
            let line = &mut lines[number];
            is_touched[ENTRY_OF_LINE[number]] = true;
            let Some(end) = line.len().checked_sub(1).filter(|end| *end > 0) else { continue };
            match kind {
                0 => line[at.index(end)] = byte,
                // The names and short values of the sealed part are at the end.
                1 => line[end - 1 - at.index(end.min(160))] = byte,
                2 => _ = line.drain(at.index(end)..end),
                3 => *line = line.repeat(2),
                _ => line.clear(),
            }
        }
        let (result, imported) = import(&lines);
        prop_assert!(imported.iter().all(|content| EXPORTED.contents.contains(content)));
        prop_assert_eq!(result.imported, imported.len() as u64);
        for (entry, content) in EXPORTED.contents.iter().enumerate() {
            let mut own = lines.iter().zip(ENTRY_OF_LINE).filter(|(_, of)| *of == entry);
            let is_gone = own.all(|(line, _)| line.trim_ascii().is_empty());
            let is_refused = is_touched[entry] && result.failed > 0;
            prop_assert!(imported.contains(content) || is_gone || is_refused, "{entry}: {result:?}");
        }
        let says_where = |error: &String| error.starts_with("line ") || error.contains("input ends");
        prop_assert!(result.errors.iter().all(says_where));
    }
}
