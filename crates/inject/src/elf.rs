//! An ELF object as it lies in another process. Its file is not read: over a long job it may have been replaced.

use std::ops::Range;

use object::LittleEndian as Little;
use object::elf::{self, Dyn64, FileHeader64, GnuHashHeader, HashHeader, ProgramHeader64, Sym64};

use crate::image::{Image, Mapping};

/// No chain of a sound hash table is this long.
const LONGEST_CHAIN: usize = 1024;

pub(crate) struct Object<'a> {
    image: &'a Image,
    /// What is added to the addresses in its file.
    bias: u64,
    segments: Vec<ProgramHeader64<Little>>,
    dynamic: Vec<Dyn64<Little>>,
}

impl<'a> Object<'a> {
    /// The one that `code` is a part of.
    pub(crate) fn of(image: &'a Image, code: &Mapping) -> Option<Self> {
        let start = image.start_of(code).filter(|_| code.is_code && code.is_file())?;
        let header: FileHeader64<Little> = image.value(start)?;
        (header.e_ident.magic == elf::ELFMAG && header.e_ident.class == elf::ELFCLASS64).then_some(())?;
        let segments: Vec<ProgramHeader64<Little>> =
            image.list(start.checked_add(header.e_phoff.get(Little))?, header.e_phnum.get(Little).into())?;
        let first = |kind| segments.iter().find(|it| it.p_type.get(Little) == kind);
        let bias = start.wrapping_sub(first(elf::PT_LOAD)?.p_vaddr.get(Little) / image.page_bytes * image.page_bytes);
        let table = first(elf::PT_DYNAMIC)?;
        let count = usize::from(u16::try_from(table.p_memsz.get(Little)).ok()?) / size_of::<Dyn64<Little>>();
        let dynamic = image.list(bias.wrapping_add(table.p_vaddr.get(Little)), count)?;
        Some(Self { image, bias, segments, dynamic })
    }

    /// The rest of the last page of its code, which is mapped and never used.
    pub(crate) fn spare_code(&self) -> Option<Range<u64>> {
        let is_load = |it: &&ProgramHeader64<Little>| it.p_type.get(Little) == elf::PT_LOAD;
        let start = |it: &ProgramHeader64<Little>| self.bias.wrapping_add(it.p_vaddr.get(Little));
        let mut loads = self.segments.iter().filter(is_load).skip_while(|it| it.p_flags.get(Little) & elf::PF_X == 0);
        let end = loads.next().map(|code| start(code).wrapping_add(code.p_memsz.get(Little)))?;
        let spare = end..end.checked_next_multiple_of(self.image.page_bytes)?;
        let is_code = self.image.around(end).is_some_and(|(_, mapping)| mapping.is_code);
        (is_code && loads.all(|next| start(next) >= spare.end)).then_some(spare)
    }

    fn table(&self, tag: u32) -> Option<u64> {
        let address = self.dynamic.iter().find(|it| it.d_tag.get(Little) == tag.into())?.d_val.get(Little);
        // Some loaders relocate these addresses and some do not.
        Some(if address < self.bias { address + self.bias } else { address })
    }

    /// The address of a symbol that it defines.
    pub(crate) fn find(&self, name: &str) -> Option<u64> {
        let (symbols, names) = (self.table(elf::DT_SYMTAB)?, self.table(elf::DT_STRTAB)?);
        let wanted = [name.as_bytes(), &[0]].concat();
        self.candidates(name)?.into_iter().find_map(|index| {
            let symbol: Sym64<Little> =
                self.image.value(symbols + u64::from(index) * size_of::<Sym64<Little>>() as u64)?;
            let is_it = self.image.list::<u8>(names + u64::from(symbol.st_name.get(Little)), wanted.len())? == wanted;
            let is_defined = symbol.st_shndx.get(Little) != elf::SHN_UNDEF;
            (is_it && is_defined).then(|| self.bias.wrapping_add(symbol.st_value.get(Little)))
        })
    }

    /// The indices of the symbols in the name's bucket, by either kind of hash table.
    fn candidates(&self, name: &str) -> Option<Vec<u32>> {
        let entry = |table: u64, index: u32| self.image.value::<u32>(table + 4 * u64::from(index));
        let Some(table) = self.table(elf::DT_GNU_HASH) else {
            let table = self.table(elf::DT_HASH)?;
            let count = self.image.value::<HashHeader<Little>>(table)?.bucket_count.get(Little);
            let buckets = table + size_of::<HashHeader<Little>>() as u64;
            let first = entry(buckets, elf::hash(name.as_bytes()).checked_rem(count)?);
            let chain = std::iter::successors(first, |&index| entry(buckets, count.checked_add(index)?));
            return Some(chain.take_while(|&index| index != 0).take(LONGEST_CHAIN).collect());
        };
        let header: GnuHashHeader<Little> = self.image.value(table)?;
        let (count, first_hashed) = (header.bucket_count.get(Little), header.symbol_base.get(Little));
        let buckets = table + size_of_val(&header) as u64 + 8 * u64::from(header.bloom_count.get(Little));
        let first = entry(buckets, elf::gnu_hash(name.as_bytes()).checked_rem(count)?).filter(|&it| it >= first_hashed);
        // The lowest bit of a symbol's hash marks the end of its chain.
        let next = |&index: &u32| {
            (entry(buckets, count.checked_add(index - first_hashed)?)? & 1 == 0).then(|| index.checked_add(1))?
        };
        Some(std::iter::successors(first, next).take(LONGEST_CHAIN).collect())
    }
}
