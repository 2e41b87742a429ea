//! State on its way to or from a [`Tree`]: tensors by dotted path, read strictly.

use tapegrad_tensor::{Result, Tensor, Tree, bail, ensure};

/// It is public only because the sealed trait of formulas names it.
pub struct Saved {
    pub(crate) op: &'static str,
    entries: Tree,
}

impl Saved {
    pub(crate) fn new(op: &'static str) -> Self {
        Self { op, entries: Tree::new() }
    }

    pub(crate) fn from_tree(op: &'static str, tree: &Tree) -> Self {
        Self { op, entries: tree.clone() }
    }

    pub(crate) fn into_tree(self) -> Tree {
        self.entries
    }

    pub(crate) fn put(&mut self, path: impl AsRef<str>, tensor: Tensor) {
        self.entries.insert(path, tensor);
    }

    #[track_caller]
    pub(crate) fn put_number(&mut self, path: impl AsRef<str>, number: f64) -> Result<()> {
        self.put(path, Tensor::from_slice(&[number], ())?);
        Ok(())
    }

    #[track_caller]
    pub(crate) fn put_count(&mut self, path: impl AsRef<str>, count: u64) -> Result<()> {
        self.put(path, Tensor::from_slice(&[i64::try_from(count).unwrap_or(i64::MAX)], ())?);
        Ok(())
    }

    pub(crate) fn has(&self, path: &str) -> bool {
        self.entries.get(path).is_some()
    }

    /// A tensor of any shape, if there is one.
    pub(crate) fn take_any(&mut self, path: &str) -> Option<Tensor> {
        self.entries.remove(path)
    }

    #[track_caller]
    fn take(&mut self, path: &str, shape: &[usize]) -> Result<Tensor> {
        let Some(tensor) = self.entries.remove(path) else { bail!(Index, self.op, "the saved state lacks `{path}`") };
        ensure!(
            tensor.shape() == shape,
            Shape,
            self.op,
            "the saved `{path}` is {:?}, but must be {shape:?}",
            tensor.shape()
        );
        Ok(tensor.detach())
    }

    /// A tensor with the shape of `model`, converted to its dtype and device.
    #[track_caller]
    pub(crate) fn take_like(&mut self, path: &str, model: &Tensor) -> Result<Tensor> {
        self.take(path, model.shape())?.to(model)
    }

    #[track_caller]
    pub(crate) fn take_number(&mut self, path: &str) -> Result<f64> {
        self.take(path, &[])?.item()
    }

    #[track_caller]
    pub(crate) fn take_optional_number(&mut self, path: &str) -> Result<Option<f64>> {
        if self.has(path) { self.take_number(path).map(Some) } else { Ok(None) }
    }

    #[track_caller]
    pub(crate) fn take_count(&mut self, path: &str) -> Result<u64> {
        let count = self.take_number(path)?;
        ensure!(
            (0.0..=i64::MAX as f64).contains(&count) && count.fract() == 0.0,
            Format,
            self.op,
            "the saved `{path}` is {count}, which is no count"
        );
        Ok(count as u64)
    }

    /// Fails if anything has not been taken.
    #[track_caller]
    pub(crate) fn finish(self) -> Result<()> {
        match self.entries.paths().next() {
            Some(path) => bail!(Index, self.op, "the saved state has an unexpected `{path}`"),
            None => Ok(()),
        }
    }
}
