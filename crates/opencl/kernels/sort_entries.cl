// The entries that `sort_runs.cl` and `sort_merge.cl` put in order: an element's key, and its position in its line.
//
// Equal keys are ordered by position. So no two entries of a line are equal, and the sort is stable.
//
// Macros
//   WIDE_KEYS        whether keys have 64 bits. Otherwise they have 32
//   KEEPS_ENTRIES    whether the kernel stores its entries. Otherwise a later file defines `store_entry`
// Arguments, with KEEPS_ENTRIES
//   sorted           gets the entries, as [lines][runs][kept]

#if WIDE_KEYS
typedef ulong Key;
typedef ulong2 Entry;
INLINE Entry make_entry(Key key, uint position) { return (ulong2)(key, position); }
INLINE uint position_of(Entry entry) { return entry.y; }
INLINE bool precedes(Entry a, Entry b) { return a.x < b.x || (a.x == b.x && a.y < b.y); }
#else
typedef uint Key;
typedef ulong Entry;
INLINE Entry make_entry(Key key, uint position) { return upsample(key, position); }
INLINE Key key_of(Entry entry) { return entry >> 32; }
INLINE uint position_of(Entry entry) { return (uint)entry; }
INLINE bool precedes(Entry a, Entry b) { return a < b; }
#endif

#if KEEPS_ENTRIES
// Stores the entry that has this rank in a run. Runs are numbered through all lines.
INLINE void store_entry(PARAMETERS, uint run, uint rank, Entry entry) { sorted[run * kept + rank] = entry; }
#endif
