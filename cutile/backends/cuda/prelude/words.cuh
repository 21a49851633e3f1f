// Elements travel between registers and memory in words, the first element in the lowest bits.

//: to_bits
template <class T> DEVICE T to_bits(T x) { return x; }
DEVICE u8 to_bits(bool x) { return x; }
DEVICE u8 to_bits(i8 x) { return x; }
DEVICE u16 to_bits(i16 x) { return x; }
DEVICE u32 to_bits(float x) { return bit_cast<u32>(x); }
DEVICE u64 to_bits(double x) { return bit_cast<u64>(x); }

//: set_bits
template <class T, class Word> DEVICE void set_bits(T& x, Word word) { x = T(word); }
template <class Word> DEVICE void set_bits(bool& x, Word word) { x = u8(word) != 0; }
template <class Word> DEVICE void set_bits(float& x, Word word) { x = bit_cast<float>(u32(word)); }
template <class Word> DEVICE void set_bits(double& x, Word word) { x = bit_cast<double>(u64(word)); }

//: from_bits
template <class T, class Word> DEVICE T from_bits(Word word) {
  T x;
  set_bits(x, word);
  return x;
}

//: word_from
template <class T> DEVICE u32 word_from(T a, T b) { return u32(to_bits(a)) | u32(to_bits(b)) << 16; }
template <class T> DEVICE u32 word_from(T a, T b, T c, T d) {
  return u32(to_bits(a)) | u32(to_bits(b)) << 8 | u32(to_bits(c)) << 16 | u32(to_bits(d)) << 24;
}

//: columns_apart
// From two rows of two bytes in each word, to a column of four. Lanes with bit 1 set have the later rows in `a`.
DEVICE void columns_apart(u32& a, u32& b) {
  const u32 order = threadIdx.x & 2 ? 0x2064 : 0x6420, first = __byte_perm(a, b, order);
  b = __byte_perm(a, b, order | 0x1111);
  a = first;
}

//: pack_words
// These recurse, since a loop in every load and store makes NVRTC much slower.
template <int COUNT, class Word, class T> DEVICE void pack_words(Word* words, const T* run) {
  constexpr int PER_WORD = sizeof(Word) / sizeof(T), LAST = COUNT - 1;
  if constexpr (LAST > 0) pack_words<LAST>(words, run);
  const Word bits = Word(to_bits(run[LAST])) << LAST % PER_WORD * 8 * sizeof(T);
  words[LAST / PER_WORD] = LAST % PER_WORD ? words[LAST / PER_WORD] | bits : bits;
}

//: unpack_words
template <int COUNT, class Word, class T> DEVICE void unpack_words(T* run, const Word* words) {
  constexpr int PER_WORD = sizeof(Word) / sizeof(T), LAST = COUNT - 1;
  if constexpr (LAST > 0) unpack_words<LAST>(run, words);
  set_bits(run[LAST], words[LAST / PER_WORD] >> LAST % PER_WORD * 8 * sizeof(T));
}

//: load_nibble
// The address of a 4-bit element counts nibbles.
DEVICE u8 load_nibble(u64 address) {
  u32 byte;
  asm volatile("ld.global.u8 %0, [%1];" : "=r"(byte) : "l"(address / 2) : "memory");
  return byte >> address % 2 * 4 & 15;
}

//: store_nibble
// Another thread may be storing the other half of the byte.
DEVICE void store_nibble(u64 address, u32 value) {
  const u32 shift = address % 8 * 4;
  asm volatile("red.global.and.b32 [%0], %1; red.global.or.b32 [%0], %2;"
               ::"l"(address / 8 * 4), "r"(~(15u << shift)), "r"(value << shift) : "memory");
}

//: lane_xor
// The value that the lane whose number differs by `mask` has. All lanes of `members` must take part.
template <class T> DEVICE T lane_xor(T x, int mask, u32 members = ~0u) {
  const u64 bits = to_bits(x);
  u64 other = __shfl_xor_sync(members, u32(bits), mask);
  if (sizeof(T) == 8) other |= u64(__shfl_xor_sync(members, u32(bits >> 32), mask)) << 32;
  set_bits(x, other);
  return x;
}

//: in_32_bits
// Keeps NVVM from narrowing a sum to 16 bits, where ptxas 13.0 takes the negation of -32768 for 32768.
DEVICE u32 in_32_bits(u32 word) {
  asm("mov.b32 %0, %0;" : "+r"(word));
  return word;
}
