//! The sizes at which a function with dynamic dimensions is recorded.

use std::collections::BTreeSet;
use std::mem::discriminant;

use tapegrad_tensor::seam::{Instruction, Primitive};
use tapegrad_tensor::{Result, bail, ensure};

use super::OP;
use super::generalise::{CHANGES_WITH_SIZE, Family};
use super::graph::Origin;
use super::record::{Function, Named, Recording};
use super::translate::translate;

/// Each dynamic name goes through its sizes in this order, from a start of its own. So no two names have one size, and
/// none is a linear function of the others.
const ORDER: [usize; 8] = [0, 5, 1, 7, 3, 2, 6, 4];
/// A size beyond the usual windows and limits, at which a function that has one shows it. It is prime.
const LARGE: usize = 4099;

/// Dimensions that share a dynamic size.
#[derive(Clone, Debug)]
pub(super) struct Dynamic {
    pub name: String,
    /// Each by its input's name and its position.
    pub dims: Vec<(String, usize)>,
    /// What the user has chosen to record at.
    pub sizes: Option<Vec<usize>>,
}

pub(super) struct Recorded {
    pub recordings: Family,
    pub output_names: Vec<String>,
}

/// Checks the dynamic dimensions against the examples, and gives them the sizes that were chosen.
#[track_caller]
pub(super) fn checked(
    examples: &Named,
    mut dynamic: Vec<Dynamic>,
    chosen: &[(String, Vec<usize>)],
) -> Result<Vec<Dynamic>> {
    ensure!(
        dynamic.len() <= ORDER.len(),
        Argument,
        OP,
        "there are {} dynamic names, and the limit is 8",
        dynamic.len()
    );
    let mut taken = Vec::new();
    for (index, Dynamic { name, dims, .. }) in dynamic.iter().enumerate() {
        let is_new = dynamic[..index].iter().all(|earlier| earlier.name != *name);
        ensure!(
            is_new && !dims.is_empty(),
            Argument,
            OP,
            "the dynamic name {name:?} is given twice, or has no dimensions"
        );
        for place @ (input, dim) in dims {
            let Some((_, example)) = examples.iter().find(|(known, _)| known == input) else {
                bail!(Argument, OP, "the dynamic name {name:?} is for {input:?}, which is not an input");
            };
            let shape = example.shape();
            ensure!(*dim < shape.len(), Argument, OP, "the input {input:?} is {shape:?}, and has no dimension {dim}");
            ensure!(!taken.contains(&place), Argument, OP, "dimension {dim} of {input:?} is made dynamic twice");
            taken.push(place);
        }
    }
    for (name, sizes) in chosen {
        let Some(own) = dynamic.iter_mut().find(|own| own.name == *name) else {
            bail!(Argument, OP, "there are sizes for {name:?}, which is not a dynamic name");
        };
        let mut distinct = sizes.clone();
        distinct.sort_unstable();
        distinct.dedup();
        let fits = (3..=ORDER.len()).contains(&distinct.len()) && distinct[0] >= 2;
        ensure!(fits, Argument, OP, "{name:?} needs three to eight different sizes of 2 or more, but has {sizes:?}");
        own.sizes = Some(distinct);
    }
    Ok(dynamic)
}

/// The lists of sizes to try for a dimension that has the size `example`, in order.
fn candidates(example: usize) -> [Vec<usize>; 3] {
    // With a step that is coprime to 6, eight sizes leave every remainder of the usual strides.
    let below = |top: usize| {
        let step = (1..=top / 16).rev().find(|step| step % 2 != 0 && step % 3 != 0).unwrap_or(1);
        (1..=ORDER.len()).map(|count| top.saturating_sub(count * step).max(2)).collect()
    };
    let multiples: Vec<_> = [2, 3, 5, 7, 11, 13, 17, 19].map(|factor| factor * example.max(1)).into();
    // Small sizes often equal a fixed one by chance, and then an op that changes nothing is not called. But a function
    // may take nothing larger than the example, or only multiples of something.
    [below(example.max(64)), if example >= 5 { below(example) } else { multiples.clone() }, multiples]
}

struct Recorder<'a, 'f> {
    function: &'a mut Function<'f>,
    dynamic: &'a [Dynamic],
}

impl Recorder<'_, '_> {
    fn example(&self, dynamic: &Dynamic) -> usize {
        let (input, dim) = &dynamic.dims[0];
        self.function.examples.iter().find(|(name, _)| name == input).map_or(1, |(_, example)| example.shape()[*dim])
    }

    /// Records with a size for each dynamic name.
    fn record(&mut self, sizes: &[usize]) -> Result<Recording> {
        let shape = |(name, example): &(String, tapegrad_tensor::Tensor)| {
            let mut shape = example.shape().to_vec();
            for (dynamic, &size) in self.dynamic.iter().zip(sizes) {
                dynamic.dims.iter().filter(|(input, _)| input == name).for_each(|&(_, dim)| shape[dim] = size);
            }
            shape
        };
        let shapes: Vec<_> = self.function.examples.iter().map(shape).collect();
        self.function.record(&shapes)
    }

    fn label(&self, sizes: &[usize]) -> String {
        let parts = self.dynamic.iter().zip(sizes).map(|(dynamic, size)| format!("{} = {size}", dynamic.name));
        parts.collect::<Vec<_>>().join(", ")
    }

    /// The sizes of each recording, for one of the lists of candidates.
    fn plan(&self, list: usize) -> Vec<Vec<usize>> {
        let size = |round: usize, (index, dynamic): (usize, &Dynamic)| {
            let sizes = dynamic.sizes.clone().unwrap_or_else(|| candidates(self.example(dynamic))[list].clone());
            sizes[ORDER[(round + index) % ORDER.len()] % sizes.len()]
        };
        (0..ORDER.len()).map(|round| self.dynamic.iter().enumerate().map(|each| size(round, each)).collect()).collect()
    }

    /// The first plan at all of whose sizes the function runs. Recordings are dropped at once, as they may hold
    /// weights.
    fn working_plan(&mut self) -> Result<Vec<Vec<usize>>> {
        let mut first_failure = None;
        for list in 0..3 {
            let plan = self.plan(list);
            match plan.iter().find_map(|sizes| self.record(sizes).err().map(|error| (error, self.label(sizes)))) {
                None => return Ok(plan),
                failure => first_failure = first_failure.or(failure),
            }
        }
        let (error, label) = first_failure.expect("every plan has failed");
        Err(error.within(format_args!(
            "an export at {label}; if the function takes only some sizes, list them with `sizes`"
        )))
    }
}

/// Records the function at all the sizes that it takes to tell how it follows them.
pub(super) fn record_all(function: &mut Function<'_>, dynamic: &[Dynamic]) -> Result<Recorded> {
    let origin = Origin { name: OP, caller: function.caller };
    let mut recorder = Recorder { function, dynamic };
    let plan = if dynamic.is_empty() { vec![Vec::new()] } else { recorder.working_plan()? };
    let first = recorder.record(&plan[0])?;
    let mut recordings = Family::new(translate(&first, origin)?);
    let first_label = recorder.label(&plan[0]);
    let between = |label: String| format!("an export at {first_label} and at {label}");
    for sizes in &plan[1..] {
        let graph = translate(&recorder.record(sizes)?, origin)?;
        recordings.add(graph).map_err(|error| error.within(between(recorder.label(sizes))))?;
    }
    // A function may refuse far larger or smaller sizes. If it takes them, it must do the same there.
    for index in (0..dynamic.len()).filter(|&index| dynamic[index].sizes.is_none()) {
        let mut sizes = plan[0].clone();
        let large = LARGE.max(2 * sizes[index] + 1);
        for size in BTreeSet::from([2, 3, recorder.example(&dynamic[index]).max(2), large]) {
            sizes[index] = size;
            let Ok(recording) = recorder.record(&sizes) else { continue };
            let outcome = match translate(&recording, origin).and_then(|graph| recordings.add(graph)) {
                Err(error) if size != large && error.message() == CHANGES_WITH_SIZE => {
                    same_arithmetic(&first, &recording)
                        .and_then(|()| recordings.check_constants(&translate(&recording, origin)?))
                }
                outcome => outcome,
            };
            outcome.map_err(|error| error.within(between(recorder.label(&sizes))))?;
        }
    }
    Ok(Recorded { recordings, output_names: first.outputs.into_iter().map(|(name, _)| name).collect() })
}

/// Compares all but the views. Where a size happens to equal another, some of those change nothing and are not called.
fn same_arithmetic(first: &Recording, other: &Recording) -> Result<()> {
    fn arithmetic(recording: &Recording) -> Vec<&Instruction> {
        let moves = |p: &Primitive| matches!(p, Primitive::View(_) | Primitive::Copy | Primitive::Concat { .. });
        recording.program.instructions.iter().filter(|instruction| !moves(&instruction.primitive)).collect()
    }
    let [first, other] = [first, other].map(arithmetic);
    let agree = |(a, b): &(&&Instruction, &&Instruction)| {
        a.name == b.name && discriminant(&a.primitive) == discriminant(&b.primitive)
    };
    let common = first.iter().zip(&other).take_while(agree).count();
    match other.get(common).or(first.get(common)) {
        Some(differing) => Err(Origin { name: differing.name, caller: differing.caller }.error(CHANGES_WITH_SIZE)),
        None => Ok(()),
    }
}
