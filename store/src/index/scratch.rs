//! Working arrays with an item for each row of a table, which must not grow the heap with it.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::path::Path;

use bytemuck::Pod;
use memmap2::MmapMut;

use crate::Result;
use crate::mapping::map_temporary_file;

/// A larger array lives in a file, whose pages the kernel can write out when memory is short.
const PRIVATE_BYTES: usize = 16 << 20;

/// A vector whose capacity is fixed.
pub(super) struct Scratch<T> {
    memory: MmapMut,
    length: usize,
    items: PhantomData<T>,
}

impl<T: Pod> Scratch<T> {
    pub fn with_capacity(directory: &Path, capacity: usize) -> Result<Self> {
        let bytes = capacity.max(1) * size_of::<T>();
        let memory =
            if bytes <= PRIVATE_BYTES { MmapMut::map_anon(bytes)? } else { map_temporary_file(directory, bytes)? };
        Ok(Self { memory, length: 0, items: PhantomData })
    }

    pub fn zeroed(directory: &Path, length: usize) -> Result<Self> {
        Ok(Self { length, ..Self::with_capacity(directory, length)? })
    }

    #[inline]
    pub fn push(&mut self, item: T) {
        bytemuck::cast_slice_mut(&mut self.memory)[self.length] = item;
        self.length += 1;
    }

    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }

    /// Adds copies of the item until there are this many.
    pub fn grow_to(&mut self, length: usize, item: T) {
        (self.length..length).for_each(|_| self.push(item));
    }
}

impl<T: Pod> Extend<T> for Scratch<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        items.into_iter().for_each(|item| self.push(item));
    }
}

impl<T: Pod> Deref for Scratch<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &bytemuck::cast_slice(&self.memory)[..self.length]
    }
}

impl<T: Pod> DerefMut for Scratch<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut bytemuck::cast_slice_mut(&mut self.memory)[..self.length]
    }
}
