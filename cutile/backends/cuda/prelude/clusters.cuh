// A cluster along x, whose size the launch chooses. A launch that names none has clusters of one block.

//: rank_in_cluster
DEVICE i32 rank_in_cluster() {
  i32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

//: blocks_in_cluster
DEVICE i32 blocks_in_cluster() {
  i32 count;
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(count));
  return count;
}

//: cluster_index
DEVICE i32 cluster_index() {
  i32 index;
  asm("mov.u32 %0, %%clusterid.x;" : "=r"(index));
  return index;
}

//: cluster_count
DEVICE i32 cluster_count() {
  i32 count;
  asm("mov.u32 %0, %%nclusterid.x;" : "=r"(count));
  return count;
}

//: address_in_rank
// The same place in the shared memory of another block of the cluster.
DEVICE u32 address_in_rank(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}
