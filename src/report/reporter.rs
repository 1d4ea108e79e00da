use std::collections::HashMap;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::value::RawValue;

use super::text::printable;
use super::{data, epochs, evaluation, plan, write_page};
use crate::train::{EpochMetrics, Event, Outcome, Plan, Record, Settings, Stop};

/// With no terminal, a line tells of progress after this long a silence, and then ever less often.
const SILENCE: Duration = Duration::from_secs(5);
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

const AT_CHANCE: &str = "\nThe model is at chance: it validates no better than guessing would. Check the \
    labels, and try more\nimages, more epochs, pretrained weights or another learning rate.";

/// Prints a run's [`Event`]s as they happen, and keeps `report.html` in its folder up to date. A
/// progress bar goes to standard error if that is a terminal, and otherwise a line now and then.
#[derive(Default)]
pub struct Reporter {
    is_json: bool,
    keys: Vec<&'static str>,
    bar: Option<ProgressBar>,
    /// When the silence began, and how long it may last.
    silence: Option<(Instant, Duration)>,
    model_path: Option<String>,
    page_path: Option<String>,
}

impl Reporter {
    /// Tables on standard output or, with `json`, a line of JSON there for each epoch and the other
    /// text on standard error.
    pub fn new(json: bool) -> Self {
        Self { is_json: json, ..Self::default() }
    }

    /// Limits the JSON to these fields of [`EpochMetrics`].
    #[must_use]
    pub fn keys(self, keys: &[&'static str]) -> Self {
        Self { keys: keys.to_vec(), ..self }
    }

    /// Prints what there is to say about `event`.
    pub fn show(&mut self, event: Event) {
        // Under `mpirun`, a program's own calls come on every rank.
        if crate::Ranks::current().is_ok_and(|ranks| !ranks.is_first()) {
            return;
        }
        match event {
            Event::Loading { done, total } => {
                self.advance("reading".to_owned(), [done, total], None)
            }
            Event::Calibrating { done, total } => {
                self.advance("calibrating".to_owned(), [done, total], None)
            }
            Event::Step { epoch, done, total, loss } => {
                self.advance(format!("epoch {epoch}"), [done, total], loss)
            }
            Event::Loaded(splits) => {
                self.say(&(data::class_table(splits) + "\n"));
                let _ = write!(std::io::stderr(), "{}", data::findings_text(&splits.findings));
            }
            Event::Started(plan) => self.start(plan),
            Event::Note(text) => self.warn(&format!("note: {text}")),
            Event::StartScored(result) => {
                self.say(&format!("{:>5} is the starting model: {}", 0, evaluation::scores_text(result)))
            }
            Event::Flips { horizontal, vertical, classes } => self.say(&format!(
                "      mirror: of {classes} classes, {horizontal} are flipped left to right and {vertical} top to bottom"
            )),
            Event::Recorded(record) => self.rewrite_page(record),
            Event::Epoch(metrics) => {
                (self.bar, self.silence) = (None, None);
                let line = if self.is_json { self.json(metrics) } else { epochs::row(metrics) };
                let _ = writeln!(std::io::stdout(), "{line}");
            }
            Event::Finished(outcome) => {
                let advice = outcome.validation.is_at_chance().then_some(AT_CHANCE);
                self.finish(outcome, advice, |result| {
                    format!("{}\n{}", evaluation::headline(result), evaluation::class_table(result))
                });
            }
            Event::TaskFinished(outcome) => self.finish(outcome, None, evaluation::scores_text),
        }
    }

    /// What loading and scoring take to show how many images of how many are done.
    pub fn counting(&mut self) -> impl FnMut(usize, usize) -> crate::Result<()> {
        |done, total| {
            self.show(Event::Loading { done, total });
            Ok(())
        }
    }

    fn start(&mut self, plan: &Plan) {
        self.model_path = plan.model_path.map(|path| printable(path.display()));
        if let Some(history) = plan.resumed {
            let planned =
                Some(plan.settings.epochs).filter(|&epochs| epochs < Settings::MOST_EPOCHS);
            let planned = planned.map(|epochs| format!(" of {epochs}")).unwrap_or_default();
            self.say(&format!("Resuming, with {}{planned} epochs done.", history.len()));
        }
        self.say(&plan::text(plan));
        if !self.is_json {
            self.say(&epochs::heading(plan));
            plan.resumed.into_iter().flatten().for_each(|metrics| self.say(&epochs::row(metrics)));
        }
    }

    fn finish<T>(
        &mut self,
        outcome: &Outcome<T>,
        advice: Option<&str>,
        text: impl Fn(&T) -> String,
    ) {
        let reason = match outcome.stop {
            Stop::Completed => "",
            Stop::NoImprovement => "Stopped early: validation no longer improves.\n",
            Stop::OutOfTime => "Stopped: the time is up.\n",
        };
        self.say(&match outcome.best_epoch {
            0 => format!("\n{reason}No epoch beat the starting model, which is kept."),
            epoch => format!("\n{reason}The best epoch (*) is {epoch}."),
        });
        for (name, result) in
            [("Validation", Some(&outcome.validation)), ("Test", outcome.test.as_ref())]
        {
            let Some(result) = result else { continue };
            self.say(&format!("\n{name}: {}", text(result)));
        }
        advice.into_iter().for_each(|advice| self.say(advice));
        if let Some(path) = self.model_path.take() {
            self.say(&format!("\nThe model is in {path}"));
        }
        if let Some(path) = self.page_path.take() {
            self.say(&format!("The report is in {path}"));
        }
    }

    /// The page can be made again from the record, so a failure is only a warning.
    fn rewrite_page(&mut self, record: &Record) {
        let Some(path) = record.page_path() else { return };
        self.page_path = Some(printable(path.display()));
        if let Err(error) = write_page(record, path) {
            self.page_path = None;
            self.warn(&format!("warning: {error}"));
        }
    }

    fn warn(&mut self, text: &str) {
        self.bar = None;
        let _ = writeln!(std::io::stderr(), "{}", printable(text));
    }

    fn json(&self, metrics: &EpochMetrics) -> String {
        let line = serde_json::to_string(metrics).expect("it has no map");
        if self.keys.is_empty() {
            return line;
        }
        // The fields keep their order and their digits.
        let fields: HashMap<&str, &RawValue> = serde_json::from_str(&line).expect("just written");
        let mut wanted: Vec<_> =
            fields.into_iter().filter(|(key, _)| self.keys.contains(key)).collect();
        wanted.sort_by_key(|(key, _)| key.as_ptr());
        let fields: Vec<_> =
            wanted.iter().map(|(key, value)| format!("\"{key}\":{value}")).collect();
        format!("{{{}}}", fields.join(","))
    }

    /// A closed pipe is no reason to lose a run, so a failure to print is ignored.
    fn say(&mut self, text: &str) {
        self.bar = None;
        let _ = if self.is_json {
            writeln!(std::io::stderr(), "{text}")
        } else {
            writeln!(std::io::stdout(), "{text}")
        };
    }

    fn advance(&mut self, label: String, [done, total]: [usize; 2], loss: Option<f32>) {
        let message = loss.map(|loss| format!("loss {loss:.3}")).unwrap_or_default();
        if !std::io::stderr().is_terminal() {
            let (since, longest) = *self.silence.get_or_insert((Instant::now(), SILENCE));
            if since.elapsed() >= longest {
                self.silence = Some((Instant::now(), (2 * longest).min(LONGEST_SILENCE)));
                self.warn(format!("{label}: {done} of {total}  {message}").trim_end());
            }
            return;
        }
        self.bar.take_if(|bar| bar.length() != Some(total as u64) || bar.position() > done as u64);
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template(
                "{prefix:>9} [{bar:40.cyan}] {pos}/{len} {eta:>4}  {msg}",
            );
            let bar = ProgressBar::new(total as u64)
                .with_style(style.expect("a valid template").progress_chars("=> "));
            bar.with_prefix(label).with_position(done as u64).with_finish(ProgressFinish::AndClear)
        });
        bar.set_message(message);
        bar.set_position(done as u64);
    }
}
