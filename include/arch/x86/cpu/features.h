/*
 * CPUID's leaves, and its feature bits, named by leaf, subleaf if not 0, and register: SDM vol. 2,
 * "CPUID", and APM vol. 3, appendix E.
 */
#pragma once

#include "core/lib/base.h"

#define CPUID_LEAF_VENDOR            0x0U
#define CPUID_LEAF_FEATURES          0x1U
#define CPUID_LEAF_DESCRIPTORS       0x2U
#define CPUID_LEAF_CACHES            0x4U
#define CPUID_LEAF_POWER             0x6U
#define CPUID_LEAF_STRUCTURED        0x7U
#define CPUID_LEAF_PMU               0xaU
#define CPUID_LEAF_TOPOLOGY          0xbU
#define CPUID_LEAF_TOPOLOGY_V2       0x1fU
#define CPUID_LEAF_XSAVE             0xdU
#define CPUID_LEAF_TSC               0x15U
#define CPUID_LEAF_HYBRID            0x1aU
#define CPUID_LEAF_PMU_EXTENDED      0x23U
#define CPUID_LEAF_HYPERVISOR        0x40000000U
#define CPUID_LEAF_KVM_FEATURES      0x40000001U
#define CPUID_LEAF_TIMING            0x40000010U
#define CPUID_LEAF_EXTENDED          0x80000000U
#define CPUID_LEAF_EXTENDED_FEATURES 0x80000001U
#define CPUID_LEAF_BRAND_FIRST       0x80000002U
#define CPUID_LEAF_BRAND_LAST        0x80000004U
#define CPUID_LEAF_L1                0x80000005U
#define CPUID_LEAF_L2_L3             0x80000006U
#define CPUID_LEAF_EXTENDED_POWER    0x80000007U
#define CPUID_LEAF_SIZES             0x80000008U
#define CPUID_LEAF_SVM               0x8000000aU
#define CPUID_LEAF_HUGE_TLBS         0x80000019U
#define CPUID_LEAF_OPTIMIZATIONS     0x8000001aU
#define CPUID_LEAF_AMD_CACHES        0x8000001dU
#define CPUID_LEAF_AMD_TOPOLOGY      0x8000001eU
#define CPUID_LEAF_AMD_FEATURES      0x80000021U
#define CPUID_LEAF_AMD_PMU           0x80000022U

#define CPUID_1_ECX_SSE3         BIT(0)
#define CPUID_1_ECX_PCLMULQDQ    BIT(1)
#define CPUID_1_ECX_VMX          BIT(5)
#define CPUID_1_ECX_SSSE3        BIT(9)
#define CPUID_1_ECX_FMA          BIT(12)
#define CPUID_1_ECX_CMPXCHG16B   BIT(13)
#define CPUID_1_ECX_PDCM         BIT(15)
#define CPUID_1_ECX_PCID         BIT(17)
#define CPUID_1_ECX_SSE4_1       BIT(19)
#define CPUID_1_ECX_SSE4_2       BIT(20)
#define CPUID_1_ECX_X2APIC       BIT(21)
#define CPUID_1_ECX_MOVBE        BIT(22)
#define CPUID_1_ECX_POPCNT       BIT(23)
#define CPUID_1_ECX_TSC_DEADLINE BIT(24)
#define CPUID_1_ECX_AES          BIT(25)
#define CPUID_1_ECX_XSAVE        BIT(26)
#define CPUID_1_ECX_OSXSAVE      BIT(27)
#define CPUID_1_ECX_AVX          BIT(28)
#define CPUID_1_ECX_F16C         BIT(29)
#define CPUID_1_ECX_RDRAND       BIT(30)
#define CPUID_1_ECX_HYPERVISOR   BIT(31)

#define CPUID_1_EDX_FPU        BIT(0)
#define CPUID_1_EDX_VME        BIT(1)
#define CPUID_1_EDX_DE         BIT(2)
#define CPUID_1_EDX_PSE        BIT(3)
#define CPUID_1_EDX_TSC        BIT(4)
#define CPUID_1_EDX_MSR        BIT(5)
#define CPUID_1_EDX_PAE        BIT(6)
#define CPUID_1_EDX_MCE        BIT(7)
#define CPUID_1_EDX_CMPXCHG8B  BIT(8)
#define CPUID_1_EDX_APIC       BIT(9)
#define CPUID_1_EDX_SEP        BIT(11)
#define CPUID_1_EDX_MTRR       BIT(12)
#define CPUID_1_EDX_PGE        BIT(13)
#define CPUID_1_EDX_MCA        BIT(14)
#define CPUID_1_EDX_CMOV       BIT(15)
#define CPUID_1_EDX_PAT        BIT(16)
#define CPUID_1_EDX_PSE36      BIT(17)
#define CPUID_1_EDX_CLFLUSH    BIT(19)
#define CPUID_1_EDX_MMX        BIT(23)
#define CPUID_1_EDX_FXSR       BIT(24)
#define CPUID_1_EDX_SSE        BIT(25)
#define CPUID_1_EDX_SSE2       BIT(26)
#define CPUID_1_EDX_SELF_SNOOP BIT(27)
#define CPUID_1_EDX_HTT        BIT(28)

#define CPUID_6_EAX_ARAT        BIT(2)
#define CPUID_6_ECX_APERF_MPERF BIT(0)

#define CPUID_7_EBX_FSGSBASE        BIT(0)
#define CPUID_7_EBX_TSC_ADJUST      BIT(1)
#define CPUID_7_EBX_SGX             BIT(2)
#define CPUID_7_EBX_BMI1            BIT(3)
#define CPUID_7_EBX_AVX2            BIT(5)
#define CPUID_7_EBX_FDP_EXCPTN_ONLY BIT(6)
#define CPUID_7_EBX_SMEP            BIT(7)
#define CPUID_7_EBX_BMI2            BIT(8)
#define CPUID_7_EBX_ERMS            BIT(9)
#define CPUID_7_EBX_INVPCID         BIT(10)
#define CPUID_7_EBX_RTM             BIT(11)
#define CPUID_7_EBX_ZERO_FCS_FDS    BIT(13)
#define CPUID_7_EBX_AVX512F         BIT(16)
#define CPUID_7_EBX_AVX512DQ        BIT(17)
#define CPUID_7_EBX_RDSEED          BIT(18)
#define CPUID_7_EBX_ADX             BIT(19)
#define CPUID_7_EBX_SMAP            BIT(20)
#define CPUID_7_EBX_AVX512_IFMA     BIT(21)
#define CPUID_7_EBX_CLFLUSHOPT      BIT(23)
#define CPUID_7_EBX_CLWB            BIT(24)
#define CPUID_7_EBX_AVX512PF        BIT(26)
#define CPUID_7_EBX_AVX512ER        BIT(27)
#define CPUID_7_EBX_AVX512CD        BIT(28)
#define CPUID_7_EBX_SHA             BIT(29)
#define CPUID_7_EBX_AVX512BW        BIT(30)
#define CPUID_7_EBX_AVX512VL        BIT(31)

#define CPUID_7_ECX_PREFETCHWT1      BIT(0)
#define CPUID_7_ECX_AVX512_VBMI      BIT(1)
#define CPUID_7_ECX_UMIP             BIT(2)
#define CPUID_7_ECX_AVX512_VBMI2     BIT(6)
#define CPUID_7_ECX_GFNI             BIT(8)
#define CPUID_7_ECX_VAES             BIT(9)
#define CPUID_7_ECX_VPCLMULQDQ       BIT(10)
#define CPUID_7_ECX_AVX512_VNNI      BIT(11)
#define CPUID_7_ECX_AVX512_BITALG    BIT(12)
#define CPUID_7_ECX_AVX512_VPOPCNTDQ BIT(14)
#define CPUID_7_ECX_LA57             BIT(16)
#define CPUID_7_ECX_RDPID            BIT(22)
#define CPUID_7_ECX_CLDEMOTE         BIT(25)
#define CPUID_7_ECX_MOVDIRI          BIT(27)
#define CPUID_7_ECX_MOVDIR64B        BIT(28)

#define CPUID_7_EDX_AVX512_4VNNIW       BIT(2)
#define CPUID_7_EDX_AVX512_4FMAPS       BIT(3)
#define CPUID_7_EDX_FSRM                BIT(4)
#define CPUID_7_EDX_AVX512_VP2INTERSECT BIT(8)
#define CPUID_7_EDX_MD_CLEAR            BIT(10)
#define CPUID_7_EDX_SERIALIZE           BIT(14)
#define CPUID_7_EDX_HYBRID              BIT(15)
#define CPUID_7_EDX_AVX512_FP16         BIT(23)
#define CPUID_7_EDX_SPEC_CTRL           BIT(26)
#define CPUID_7_EDX_STIBP               BIT(27)
#define CPUID_7_EDX_L1D_FLUSH           BIT(28)
#define CPUID_7_EDX_ARCH_CAPABILITIES   BIT(29)
#define CPUID_7_EDX_SSBD                BIT(31)

#define CPUID_7_1_EAX_SHA512           BIT(0)
#define CPUID_7_1_EAX_SM3              BIT(1)
#define CPUID_7_1_EAX_SM4              BIT(2)
#define CPUID_7_1_EAX_AVX_VNNI         BIT(4)
#define CPUID_7_1_EAX_AVX512_BF16      BIT(5)
#define CPUID_7_1_EAX_CMPCCXADD        BIT(7)
#define CPUID_7_1_EAX_ARCH_PERFMON_EXT BIT(8)
#define CPUID_7_1_EAX_FZRM             BIT(10)
#define CPUID_7_1_EAX_FSRS             BIT(11)
#define CPUID_7_1_EAX_FSRC             BIT(12)
#define CPUID_7_1_EAX_AVX_IFMA         BIT(23)

#define CPUID_7_1_EDX_AVX_VNNI_INT8  BIT(4)
#define CPUID_7_1_EDX_AVX_NE_CONVERT BIT(5)
#define CPUID_7_1_EDX_AVX_VNNI_INT16 BIT(10)
#define CPUID_7_1_EDX_PREFETCHI      BIT(14)

#define CPUID_D_1_EAX_XSAVEOPT BIT(0)
#define CPUID_D_1_EAX_XSAVEC   BIT(1)
#define CPUID_D_1_EAX_XGETBV1  BIT(2)
#define CPUID_D_1_EAX_XSAVES   BIT(3)

#define CPUID_80000001_ECX_LAHF           BIT(0)
#define CPUID_80000001_ECX_CMP_LEGACY     BIT(1)
#define CPUID_80000001_ECX_SVM            BIT(2)
#define CPUID_80000001_ECX_CR8_LEGACY     BIT(4)
#define CPUID_80000001_ECX_LZCNT          BIT(5)
#define CPUID_80000001_ECX_SSE4A          BIT(6)
#define CPUID_80000001_ECX_MISALIGNED_SSE BIT(7)
#define CPUID_80000001_ECX_PREFETCHW      BIT(8)
#define CPUID_80000001_ECX_XOP            BIT(11)
#define CPUID_80000001_ECX_FMA4           BIT(16)
#define CPUID_80000001_ECX_TCE            BIT(17)
#define CPUID_80000001_ECX_TBM            BIT(21)
#define CPUID_80000001_ECX_TOPOEXT        BIT(22)
#define CPUID_80000001_ECX_PERFCTR_CORE   BIT(23)

#define CPUID_80000001_EDX_SYSCALL   BIT(11)
#define CPUID_80000001_EDX_NX        BIT(20)
#define CPUID_80000001_EDX_MMXEXT    BIT(22)
#define CPUID_80000001_EDX_FFXSR     BIT(25)
#define CPUID_80000001_EDX_PAGE_1GB  BIT(26)
#define CPUID_80000001_EDX_RDTSCP    BIT(27)
#define CPUID_80000001_EDX_LONG_MODE BIT(29)
#define CPUID_80000001_EDX_3DNOWEXT  BIT(30)
#define CPUID_80000001_EDX_3DNOW     BIT(31)

#define CPUID_80000007_EDX_INVARIANT_TSC BIT(8)

#define CPUID_80000008_EBX_CLZERO          BIT(0)
#define CPUID_80000008_EBX_XSAVEERPTR      BIT(2)
#define CPUID_80000008_EBX_INVLPGB         BIT(3)
#define CPUID_80000008_EBX_WBNOINVD        BIT(9)
#define CPUID_80000008_EBX_IBPB            BIT(12)
#define CPUID_80000008_EBX_IBRS            BIT(14)
#define CPUID_80000008_EBX_STIBP           BIT(15)
#define CPUID_80000008_EBX_IBRS_ALWAYS_ON  BIT(16)
#define CPUID_80000008_EBX_STIBP_ALWAYS_ON BIT(17)
#define CPUID_80000008_EBX_IBRS_PREFERRED  BIT(18)
#define CPUID_80000008_EBX_IBRS_SAME_MODE  BIT(19)
#define CPUID_80000008_EBX_NO_LMSLE        BIT(20)
#define CPUID_80000008_EBX_SSBD            BIT(24)
#define CPUID_80000008_EBX_SSB_NO          BIT(26)
#define CPUID_80000008_EBX_BTC_NO          BIT(29)
#define CPUID_80000008_EBX_IBPB_RET        BIT(30)

#define CPUID_80000021_EAX_NO_NESTED_DATA_BP         BIT(0)
#define CPUID_80000021_EAX_LFENCE_SERIALIZES         BIT(2)
#define CPUID_80000021_EAX_VERW_CLEAR                BIT(5)
#define CPUID_80000021_EAX_NULL_SELECTOR_CLEARS_BASE BIT(6)
#define CPUID_80000021_EAX_AUTOIBRS                  BIT(8)
#define CPUID_80000021_EAX_FSRS                      BIT(10)
#define CPUID_80000021_EAX_FSRC                      BIT(11)
#define CPUID_80000021_EAX_IBPB_BRTYPE               BIT(28)
#define CPUID_80000021_EAX_SRSO_NO                   BIT(29)

#define CPUID_80000021_ECX_TSA_SQ_NO BIT(1)
#define CPUID_80000021_ECX_TSA_L1_NO BIT(2)
