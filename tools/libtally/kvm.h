/* What this host's KVM can give to a hypervisor that runs under it. */
#pragma once

#include <linux/kvm.h>

/* NULL if it offers nested virtualisation and counters. Otherwise what is missing. */
const char *kvm_shortcoming(void);

/* The same, from the answer to KVM_GET_SUPPORTED_CPUID. */
const char *kvm_cpuid_shortcoming(const struct kvm_cpuid2 *cpuid);
