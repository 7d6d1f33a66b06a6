//! Formats a stage's review as text.

use isoplug::store::{Entry, FileChanges, Review, Stage};

use crate::output::join_lines;

/// How many added, removed and changed files are listed, for each of the three.
const MAX_LISTED_FILE_COUNT: usize = 10;

pub fn format_title(Review { id, version, .. }: &Review) -> String {
    join_lines(&format!("{id} {}", version.as_deref().unwrap_or_default()))
}

pub fn format_review(stage: &Stage, files: &FileChanges) -> String {
    let Stage { review, changes, source, .. } = stage;
    let mut text = format!("{}\n", format_title(review));
    text += &format_section("name", review.display_name.clone());
    text += &format_section("about", review.description.clone());
    text += &format_section("source", [source.to_string()]);
    text += &format_section("digest", [review.digest.clone()]);
    text += &format_section(
        "may add",
        [review.capabilities.join(", ")].into_iter().filter(|list| !list.is_empty()),
    );
    text += &format_section("grants", format_grants(&review.grants));
    let format_rows = |grants, prefix| {
        Entry::of_grants(grants).into_iter().map(move |entry| format!("{prefix} {}", format_entry(&entry)))
    };
    let configured =
        format_rows(&stage.extra_grants, "also").chain(format_rows(&stage.revoked_grants, "but not"));
    text += &format_section("config", configured);
    let kept = stage.kept_secrets.iter().map(|key| format!("{key}  is saved for it already"));
    let withheld = stage.withheld_secrets.iter();
    let withheld =
        withheld.map(|key| format!("{key}  was saved for another origin, so it must be set again"));
    text += &format_section("secrets", kept.chain(withheld));
    text += &format_section("declares", review.contributions.iter().map(format_entry));
    text += &format_section("findings", review.findings.clone());
    let Some(changes) = changes else {
        let inherited = "the plugin takes over the data and settings of an earlier plugin with this id";
        return text + &format_section("note", stage.inherits.then(|| inherited.to_owned()));
    };

    let version = changes.previous_version.as_deref().unwrap_or("the installed version");
    text += &format!("\nChanges since {}\n", join_lines(version));
    let previous_source = Some(&changes.previous_source).filter(|previous| *previous != source);
    text += &format_section("source", previous_source.map(|previous| format!("was {previous}")));
    let takeover = "the update comes from another origin, and takes over the data, options and settings";
    text += &format_section("warning", changes.origin_changed.then(|| takeover.to_owned()));
    text += &format_section("added", changes.added.iter().map(format_entry));
    text += &format_section("removed", changes.removed.iter().map(format_entry));
    text += &format_section("changed", changes.changed.iter().map(format_entry));
    if !changes.code_changed {
        return text + &format_section("files", ["the same".to_owned()]);
    }
    let kinds = [('+', &files.added), ('-', &files.removed), ('~', &files.changed)];
    let rows = kinds.into_iter().flat_map(|(sign, names)| {
        let omitted_count =
            names.len().checked_sub(MAX_LISTED_FILE_COUNT).filter(|omitted_count| *omitted_count > 0);
        let listed_names = names
            .iter()
            .take(MAX_LISTED_FILE_COUNT)
            .cloned()
            .chain(omitted_count.map(|omitted_count| format!("and {omitted_count} more")));
        listed_names.map(move |name| format!("{sign} {name}"))
    });
    text + &format_section("files", rows)
}

pub fn format_grants(grants: &isoplug::Grants) -> Vec<String> {
    let rows: Vec<_> = Entry::of_grants(grants).iter().map(format_entry).collect();
    if rows.is_empty() { vec!["only its own files".into()] } else { rows }
}

fn format_entry(Entry { kind, name, detail, .. }: &Entry) -> String {
    format!("{kind}: {name}  {detail}")
}

/// Indented rows, with `label` before the first.
pub fn format_section(label: &str, rows: impl IntoIterator<Item = String>) -> String {
    let labels = [label].into_iter().chain(std::iter::repeat(""));
    labels.zip(rows).map(|(label, row)| format!("  {label:<9} {}\n", join_lines(&row))).collect()
}
