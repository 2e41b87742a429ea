//! Where a program's time and memory go, op by op.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::panic::Location;
use std::rc::Rc;
use std::time::Duration;

use tapegrad_core::clock::Instant;

use crate::modes::{Event, observe};

/// Runs `body`, and records each kernel that it starts from this thread. Print the profile for a table.
///
/// On a GPU each kernel is waited for, so that its time is its own.
///
/// ```
/// # use tapegrad_tensor::*;
/// let (result, profile) = profile(|| Tensor::ones([64, 64])?.exp());
/// assert_eq!(profile.records()[1].op, "exp");
/// println!("{profile}");
/// # drop(result?);
/// # Ok::<(), Error>(())
/// ```
pub fn profile<R>(body: impl FnOnce() -> R) -> (R, Profile) {
    let records = Rc::new(RefCell::new(Vec::new()));
    let began = Instant::now();
    let sink = Rc::clone(&records);
    let record = move |event: &Event<'_>| {
        // A failure of the device is reported by the program's next read.
        drop(event.outputs.first().map(|output| output.device().synchronize()));
        let fresh =
            event.outputs.iter().filter(|output| !event.inputs.iter().any(|input| input.shares_storage(output)));
        sink.borrow_mut().push(ProfileRecord {
            op: event.call.name,
            kernel: if event.fused.is_empty() { event.call.primitive.into() } else { "Fused" },
            fused: event.fused.iter().map(|call| (call.name, call.caller)).collect(),
            start: event.start - began,
            duration: event.start.elapsed(),
            bytes: fresh.map(|output| output.numel() * output.element_size()).sum(),
            input_shapes: event.inputs.iter().map(|input| input.shape().to_vec()).collect(),
            caller: event.call.caller,
        });
    };
    let result = observe(Rc::new(record), body);
    (result, Profile { records: records.take(), elapsed: began.elapsed() })
}

/// One run of a kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProfileRecord {
    /// The op that asked for it.
    pub op: &'static str,
    /// The kind of kernel. These names may change between releases.
    pub kernel: &'static str,
    /// If [`compile`](crate::compile) has fused several ops into it, each one with its line. `op` is then the first.
    pub fused: Vec<(&'static str, &'static Location<'static>)>,
    /// When it began, from the start of the profile.
    pub start: Duration,
    /// How long it took.
    pub duration: Duration,
    /// The size of the results that it allocated.
    pub bytes: usize,
    /// The shape of each input.
    pub input_shapes: Vec<Vec<usize>>,
    /// The line that called the op.
    pub caller: &'static Location<'static>,
}

impl ProfileRecord {
    /// The op's name, or for fused ops all their names and lines, as in `mul+add (model.rs:10, 11)`.
    fn label(&self) -> String {
        if self.fused.is_empty() {
            return self.op.into();
        }
        let names: Vec<_> = self.fused.iter().map(|(name, _)| *name).collect();
        let mut places: Vec<_> = self.fused.iter().map(|(_, caller)| (caller.file(), caller.line())).collect();
        places.sort_unstable();
        places.dedup();
        let of_file = |places: &[(&str, u32)]| {
            let file = places[0].0.rsplit(['/', '\\']).next().unwrap_or_default();
            format!("{file}:{}", places.iter().map(|(_, line)| line.to_string()).collect::<Vec<_>>().join(", "))
        };
        let files: Vec<_> = places.chunk_by(|a, b| a.0 == b.0).map(of_file).collect();
        format!("{} ({})", names.join("+"), files.join("; "))
    }
}

/// What [`profile`] recorded.
#[derive(Clone, Debug)]
pub struct Profile {
    records: Vec<ProfileRecord>,
    elapsed: Duration,
}

impl Profile {
    /// The kernels, in the order in which they ended.
    pub fn records(&self) -> &[ProfileRecord] {
        &self.records
    }

    /// The records as JSON in Chrome's trace format, which `chrome://tracing` and Perfetto open.
    pub fn chrome_trace(&self) -> String {
        let event = |record: &ProfileRecord| {
            let name = quote(&record.label());
            let line = quote(&record.caller.to_string());
            let [start, duration] = [record.start, record.duration].map(|time| time.as_secs_f64() * 1e6);
            let args = format!(r#"{{"shapes":{:?},"bytes":{},"line":{line}}}"#, record.input_shapes, record.bytes);
            format!(r#"{{"name":{name},"ph":"X","pid":0,"tid":0,"ts":{start:.3},"dur":{duration:.3},"args":{args}}}"#)
        };
        format!("{{\"traceEvents\":[\n{}\n]}}\n", self.records.iter().map(event).collect::<Vec<_>>().join(",\n"))
    }
}

/// Text as a JSON string.
fn quote(text: &str) -> String {
    let escape = |c: char| if c < ' ' || c == '"' || c == '\\' { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// One row per op and kernel, slowest first.
impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut totals = BTreeMap::<_, (Duration, usize, usize)>::new();
        for record in &self.records {
            let (time, calls, bytes) = totals.entry((record.label(), record.kernel)).or_default();
            (*time, *calls, *bytes) = (*time + record.duration, *calls + 1, *bytes + record.bytes);
        }
        let mut rows = Vec::from_iter(totals);
        rows.sort_by_key(|&(_, (time, ..))| std::cmp::Reverse(time));
        let width = rows.iter().map(|((op, _), _)| op.len()).fold(30, usize::max);
        writeln!(
            f,
            "{:<width$} {:<18} {:>7} {:>11} {:>6} {:>13}",
            "op", "kernel", "calls", "ms", "share", "MiB allocated"
        )?;
        for ((op, kernel), (time, calls, bytes)) in rows {
            let ms = time.as_secs_f64() * 1e3;
            let share = 100.0 * time.div_duration_f64(self.elapsed);
            writeln!(
                f,
                "{op:<width$} {kernel:<18} {calls:>7} {ms:>11.3} {share:>5.1}% {:>13.2}",
                bytes as f64 / 1_048_576.0
            )?;
        }
        write!(f, "{:.3} ms in all, with the time between kernels", self.elapsed.as_secs_f64() * 1e3)
    }
}
