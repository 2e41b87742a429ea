//! Estimates what a step would gain from more cores than this machine has.
//!
//! The kernels cut their work for the imagined number of threads. Each loop's tasks are then run one by one and timed,
//! and dealt out in turn to whichever imagined core is free first. Memory bandwidth and shared caches are not modelled,
//! so a step that is bound by memory will gain less.
//!
//! A task counts with its median time over several steps. One core that does the work of many meets many times as many
//! timer interrupts as they would in a step, and each would seem to hold up a whole loop.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tapegrad::{Result, profile, set_num_threads};
use tapegrad_cpu::threads;

/// How many threads each thread of the pool hands a loop to.
const FAN_OUT: usize = 8;
/// How many times each thing is timed.
const ROUNDS: usize = 5;

static LOOPS: Mutex<Vec<Loop>> = Mutex::new(Vec::new());

/// A loop that has run.
struct Loop {
    start: Instant,
    /// With all that it took to time the tasks, which real cores would not spend.
    duration: Duration,
    tasks: Vec<Duration>,
}

/// The loops that have run since the last call.
fn take_loops() -> Vec<Loop> {
    std::mem::take(&mut LOOPS.lock().expect("no task panics"))
}

pub(crate) struct Estimator {
    /// The time of handing a loop to one more thread, and of hearing that it is done.
    pub hand_over: Duration,
}

/// One step on some imagined cores.
pub(crate) struct Estimate {
    pub time: Duration,
    /// The fraction of a profiled step by which each op exceeds its share on cores that are all busy, largest first.
    pub losses: Vec<(String, f64)>,
}

/// The times of one step on one core.
struct Step {
    /// Outside all loops.
    serial: Duration,
    loops: Vec<Loop>,
}

impl Step {
    fn time(step: &mut dyn FnMut() -> Result<f64>) -> Result<Self> {
        let start = Instant::now();
        step()?;
        let whole = start.elapsed();
        let loops = take_loops();
        Ok(Self { serial: whole - loops.iter().map(|own| own.duration).sum::<Duration>(), loops })
    }

    /// Two steps of one model can differ in their loops, where a kernel chooses its method by the data.
    fn has_loops_like(&self, other: &Self) -> bool {
        self.loops.iter().map(|own| own.tasks.len()).eq(other.loops.iter().map(|own| own.tasks.len()))
    }
}

fn median(times: impl Iterator<Item = Duration>) -> Duration {
    Duration::from_secs_f64(crate::median(times.map(|time| time.as_secs_f64()).collect()))
}

impl Estimator {
    /// Measures a hand-over between two real threads, and then takes the place of the workers for good.
    pub(crate) fn start() -> Result<Self> {
        const LOOPS_TIMED: u32 = 1000;
        const TASK: Duration = Duration::from_micros(5);

        set_num_threads(2)?;
        let spin = |_| {
            let start = Instant::now();
            while start.elapsed() < TASK {}
        };
        let time = |_| {
            let start = Instant::now();
            (0..LOOPS_TIMED).for_each(|_| threads::for_each(2, spin));
            start.elapsed() / LOOPS_TIMED
        };
        let hand_over = (0..ROUNDS).map(time).min().unwrap_or_default().saturating_sub(TASK);
        threads::replace_workers(|count, task| {
            let time = |index| {
                let start = Instant::now();
                task(index);
                start.elapsed()
            };
            let start = Instant::now();
            let tasks = (0..count).map(time).collect();
            LOOPS.lock().expect("no task panics").push(Loop { start, duration: start.elapsed(), tasks });
        });
        Ok(Self { hand_over })
    }

    pub(crate) fn estimate(&self, cores: usize, step: &mut dyn FnMut() -> Result<f64>) -> Result<Estimate> {
        set_num_threads(cores)?;
        let _of_earlier_steps = take_loops();
        let steps = (0..ROUNDS).map(|_| Step::time(step)).collect::<Result<Vec<_>>>()?;
        // Profiling adds to the time between ops, so its steps only name the losses.
        let profiled = (0..ROUNDS).map(|_| self.profiled(cores, step)).collect::<Result<Vec<_>>>()?;
        let losses = profiled.into_iter().min_by_key(|round| round.time).expect("there is a round").losses;
        Ok(Estimate { time: self.typical_time(cores, &steps), losses })
    }

    /// The median time of some steps, if each loop takes only its span.
    fn typical_time(&self, cores: usize, steps: &[Step]) -> Duration {
        let alike = Vec::from_iter(steps.iter().filter(|step| step.has_loops_like(&steps[0])));
        let span = |(index, first): (usize, &Loop)| {
            let typical = |task: usize| median(alike.iter().map(|step| step.loops[index].tasks[task]));
            self.span(&Vec::from_iter((0..first.tasks.len()).map(typical)), cores)
        };
        median(alike.iter().map(|step| step.serial)) + steps[0].loops.iter().enumerate().map(span).sum::<Duration>()
    }

    fn profiled(&self, cores: usize, step: &mut dyn FnMut() -> Result<f64>) -> Result<Estimate> {
        let start = Instant::now();
        let (outcome, profile) = profile(step);
        let mut time = start.elapsed();
        outcome?;
        let loops = take_loops();
        let mut losses = BTreeMap::from([("between ops".to_owned(), time)]);
        let mut loops = loops.iter().peekable();
        for record in profile.records() {
            let mut shared = record.duration;
            while let Some(own) = loops.next_if(|next| next.start - start < record.start + record.duration) {
                shared = shared.saturating_sub(own.duration) + self.span(&own.tasks, cores);
            }
            time = time - record.duration + shared;
            losses.entry("between ops".into()).and_modify(|between| *between -= record.duration);
            let name = format!("{} ({})", record.op, record.kernel);
            *losses.entry(name).or_default() += shared.saturating_sub(record.duration / cores as u32);
        }
        let mut losses = Vec::from_iter(losses.into_iter().map(|(op, loss)| (op, loss.div_duration_f64(time))));
        losses.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        Ok(Estimate { time, losses })
    }

    /// The time of a loop. A thread hears of it after one hand-over for each level of the pool's tree above it.
    fn span(&self, tasks: &[Duration], cores: usize) -> Duration {
        let level =
            |core: usize| std::iter::successors(Some(core), |core| Some(core.checked_sub(1)? / FAN_OUT)).count() - 1;
        let mut busy_until: Vec<_> =
            (0..cores.min(tasks.len())).map(|core| self.hand_over * level(core) as u32).collect();
        for &task in tasks {
            *busy_until.iter_mut().min().expect("a loop has a task") += task;
        }
        busy_until.into_iter().max().unwrap_or_default()
    }
}
