//! The loaded ELF objects, and the slots through which they call other libraries.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::arch::relocation::{ABSOLUTE, GLOBAL_DATA, JUMP_SLOT};
use crate::page::PageSize;

const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const DT_RELACOUNT: usize = 0x6fff_fff9;

#[repr(C)]
struct Relocation {
    offset: usize,
    info: u64,
    addend: i64,
}

/// The segments of an object that can be run. BOLT adds a second, as in PyTorch's wheels for AArch64, and moves most
/// functions there.
#[derive(Clone, Default)]
pub struct Code(Vec<Range<usize>>);

impl Code {
    #[inline]
    pub(crate) fn contains(&self, address: usize) -> bool {
        self.0.iter().any(|segment| segment.contains(&address))
    }

    /// Tells it from the code of every other object that is loaded.
    pub(crate) fn start(&self) -> usize {
        self.0.first().map_or(0, |segment| segment.start)
    }

    pub fn segments(&self) -> impl Iterator<Item = Range<usize>> {
        self.0.iter().cloned()
    }
}

/// A loaded ELF object: a shared library, or the main program.
#[derive(Clone, Default)]
pub struct Library {
    /// Empty for the main program.
    pub(crate) path: CString,
    pub(crate) base: usize,
    pub(crate) code: Code,
    dynamic: usize,
    writable: Vec<Range<usize>>,
    /// The pages that the loader made read-only after it filled them in.
    relro: Range<usize>,
}

/// Every loaded object in load order, and how many have ever been unloaded.
pub(crate) fn loaded() -> (Vec<Library>, u64) {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid entry, and `found` is the pair that `loaded` passed to it.
        let (info, (objects, unloaded), path, headers) = unsafe {
            let info = &*info;
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            (info, &mut *found.cast::<(Vec<Library>, u64)>(), CStr::from_ptr(info.dlpi_name), headers)
        };
        let mut object = Library { path: path.to_owned(), base: info.dlpi_addr as usize, ..Library::default() };
        for header in headers {
            let start = object.base.wrapping_add(header.p_vaddr as usize);
            let range = start..start + header.p_memsz as usize;
            match header.p_type {
                libc::PT_DYNAMIC => object.dynamic = start,
                libc::PT_GNU_RELRO => object.relro = page_of(range.start)..page_of(range.end),
                libc::PT_LOAD if header.p_flags & libc::PF_W != 0 => object.writable.push(range),
                libc::PT_LOAD if header.p_flags & libc::PF_X != 0 => object.code.0.push(range),
                _ => {}
            }
        }
        objects.push(object);
        *unloaded = info.dlpi_subs;
        0
    }
    let mut found: (Vec<Library>, u64) = (Vec::new(), 0);
    // SAFETY: `visit` matches the callback's signature, and `found` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast()) };
    found
}

fn page_of(address: usize) -> usize {
    PageSize::here().round_down(address)
}

/// An object that is fully loaded, and stays so while this lives.
pub(crate) struct Pinned<'a> {
    object: &'a Library,
    handle: *mut c_void,
}

impl Library {
    /// Empty for the main program.
    pub fn path(&self) -> std::borrow::Cow<'_, str> {
        self.path.to_string_lossy()
    }

    /// Its folder's name may be in any encoding.
    pub fn file_name(&self) -> &str {
        let name = self.path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        str::from_utf8(name).unwrap_or("?")
    }

    pub fn code(&self) -> &Code {
        &self.code
    }

    /// The address that it was loaded at.
    pub fn base(&self) -> usize {
        self.base
    }

    /// Whether it is the probe's own.
    pub fn is_ours(&self) -> bool {
        self.code.contains(loaded as *const () as usize)
    }

    /// Waits for another thread that is still loading it.
    pub(crate) fn pin(&self) -> Option<Pinned<'_>> {
        let path = if self.path.is_empty() { std::ptr::null() } else { self.path.as_ptr() };
        // SAFETY: the path is null or a C string, and with RTLD_NOLOAD no code is loaded or run.
        let handle = unsafe { libc::dlopen(path, libc::RTLD_NOLOAD | libc::RTLD_LAZY) };
        let pinned = (!handle.is_null()).then(|| Pinned { object: self, handle })?;
        // It may have been unloaded since it was listed, and loaded again elsewhere.
        let mut link_map: *const usize = std::ptr::null();
        // SAFETY: the handle is open, and a link map starts with its object's base address.
        let base = unsafe {
            (libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut link_map).cast()) == 0).then(|| link_map.read())
        };
        (base == Some(self.base)).then_some(pinned)
    }

    /// The name and slot of each symbol that the object reaches through a relocation.
    ///
    /// # Safety
    /// The object must be fully loaded, and stay so while the result is used.
    pub(crate) unsafe fn imports(&self) -> impl Iterator<Item = Import<'_>> {
        let entry = |wanted: usize| {
            // SAFETY: a loaded object's dynamic section is a list of pairs that ends with a zero tag.
            let pairs = (0..).map(|index| unsafe { (self.dynamic as *const [usize; 2]).add(index).read() });
            let mut pairs = pairs.take(if self.dynamic == 0 { 0 } else { usize::MAX }).take_while(|pair| pair[0] != 0);
            pairs.find(|pair| pair[0] == wanted).map_or(0, |pair| pair[1])
        };
        // Some loaders relocate these addresses and some do not.
        let address = |tag| Some(entry(tag)).map_or(0, |at| if at < self.base { at + self.base } else { at });
        let table = |start, size| match entry(size) / size_of::<Relocation>() {
            0 => &[][..],
            // SAFETY: the dynamic section gives the table's place and size; 64-bit targets have only RELA entries.
            count => unsafe { std::slice::from_raw_parts(address(start) as *const Relocation, count) },
        };
        let (names, symbols) = (address(DT_STRTAB), address(DT_SYMTAB) as *const libc::Elf64_Sym);
        // The table starts with the relative entries, which name no symbol and can number half a million.
        let data = table(DT_RELA, DT_RELASZ).iter().skip(entry(DT_RELACOUNT));
        data.chain(table(DT_JMPREL, DT_PLTRELSZ)).filter_map(move |relocation| {
            let kind = relocation.info & 0xffff_ffff;
            if ![ABSOLUTE, GLOBAL_DATA, JUMP_SLOT].contains(&kind) || relocation.addend != 0 {
                return None;
            }
            // SAFETY: the loader used this same index and this same name when it bound the symbol.
            let (symbol, name) = unsafe {
                let symbol = &*symbols.add((relocation.info >> 32) as usize);
                (symbol, CStr::from_ptr((names + symbol.st_name as usize) as *const _))
            };
            let own = (symbol.st_shndx != 0).then(|| self.base + symbol.st_value as usize);
            let slot = self.base + relocation.offset;
            let usable = slot.is_multiple_of(8) && self.writable.iter().any(|range| range.contains(&slot));
            usable.then_some(Import { object: self, name, slot, lazy: kind == JUMP_SLOT, own })
        })
    }
}

impl Pinned<'_> {
    pub(crate) fn imports(&self) -> impl Iterator<Item = Import<'_>> {
        // SAFETY: the handle keeps the object loaded, and the result borrows it.
        unsafe { self.object.imports() }
    }

    /// An entry of one of the object's tables of virtual functions.
    pub(crate) fn virtual_slot(&self, slot: usize) -> Option<Import<'_>> {
        let is_inside = slot.is_multiple_of(8) && self.object.writable.iter().any(|range| range.contains(&slot));
        is_inside.then_some(Import { object: self.object, name: c"", slot, lazy: false, own: None })
    }

    /// The object's own definition of a function, rather than a dependency's.
    pub(crate) fn defines(&self, name: &CStr) -> Option<usize> {
        // SAFETY: the handle is open and the name is a C string.
        let found = unsafe { libc::dlsym(self.handle, name.as_ptr()) } as usize;
        // A program that is not position-independent answers with its own stub for a function that it imports.
        let imported = || self.imports().any(|import| import.name == name && import.own.is_none());
        (self.object.code.contains(found) && !imported()).then_some(found)
    }
}

impl Drop for Pinned<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle came from `dlopen`, and is closed once.
        unsafe { libc::dlclose(self.handle) };
    }
}

pub(crate) struct Import<'a> {
    object: &'a Library,
    pub(crate) name: &'a CStr,
    slot: usize,
    lazy: bool,
    /// The object's own definition of the symbol.
    own: Option<usize>,
}

impl Import<'_> {
    fn cell(&self) -> &AtomicUsize {
        // SAFETY: the slot is aligned, and lies in a segment of an object that stays loaded.
        unsafe { AtomicUsize::from_ptr(self.slot as *mut usize) }
    }

    /// Where the slot leads. That is into its own object, until it has been bound.
    pub(crate) fn target(&self) -> usize {
        self.cell().load(Ordering::Relaxed)
    }

    /// Whether the slot leads to `function`, or has not been bound yet.
    pub(crate) fn leads_to(&self, function: usize) -> bool {
        let target = self.target();
        target == function || (self.lazy && self.object.code.contains(target) && self.own != Some(target))
    }

    pub(crate) fn leads_into(&self, object: &Library) -> bool {
        object.code.contains(self.target())
    }

    /// Says whether the slot could be written.
    ///
    /// # Safety
    /// `function` must be callable wherever the symbol is.
    pub(crate) unsafe fn redirect(&self, function: usize) -> bool {
        let sealed = self.object.relro.contains(&self.slot);
        let page = PageSize::here().around(self.slot..self.slot + size_of::<usize>());
        // SAFETY: the page belongs to the object, stays readable, and gets its protection back.
        let protect = |access| !sealed || unsafe { libc::mprotect(page.start as *mut _, page.len(), access) } == 0;
        let is_writable = protect(libc::PROT_READ | libc::PROT_WRITE);
        if is_writable {
            self.cell().store(function, Ordering::Release);
            protect(libc::PROT_READ);
        }
        is_writable
    }
}
