# Packages the core as a Vitis kernel. It has never been run: it follows AMD's UG1393 and UG1118.
# Usage: vivado -mode batch -source package.tcl -tclargs RTL_FOLDER KERNEL.xo
lassign $argv rtl xo
set kernel helmgemm_core

create_project -force $kernel ./project
add_files -norecurse [glob -directory $rtl *.sv *.v]
set_property top $kernel [current_fileset]
update_compile_order -fileset sources_1
ipx::package_project -root_dir ./ip -vendor helmgemm -library kernel -taxonomy /UserIP -import_files -set_current true
set core [ipx::current_core]

ipx::infer_bus_interface ap_clk xilinx.com:signal:clock_rtl:1.0 $core
ipx::infer_bus_interface ap_rst_n xilinx.com:signal:reset_rtl:1.0 $core
ipx::associate_bus_interfaces -clock ap_clk -reset ap_rst_n $core
foreach bus {s_axi_control m_axi_gmem} {
    ipx::associate_bus_interfaces -busif $bus -clock ap_clk $core
}

# Every burst is INCR and of the full width.
set master [ipx::get_bus_interfaces m_axi_gmem -of_objects $core]
foreach {name value} {DATA_WIDTH 512 HAS_BURST 0 SUPPORTS_NARROW_BURST 0} {
    set_property value $value [ipx::add_bus_parameter $name $master]
}

set registers [ipx::get_address_blocks reg0 -of_objects [ipx::get_memory_maps s_axi_control -of_objects $core]]
proc describe {registers name offset bits} {
    set register [ipx::add_register $name $registers]
    set_property address_offset $offset $register
    set_property size $bits $register
    return $register
}

foreach {name offset} {CTRL 0x00 GIER 0x04 IP_IER 0x08 IP_ISR 0x0c} {
    describe $registers $name $offset 32
}
# The arguments of fpga/core.h. The read-only registers are left out, or they would become arguments too.
foreach {name offset} {activations 0x10 weights 0x18 results 0x20} {
    set_property value m_axi_gmem [ipx::add_register_parameter ASSOCIATED_BUSIF [describe $registers $name $offset 64]]
}
foreach {name offset bits} {
    low_levels 0x28 64 high_levels 0x30 64 rows 0x38 32 columns 0x40 32 depth 0x48 32 mode 0x50 32 block 0x58 32
} {
    describe $registers $name $offset $bits
}

set_property sdx_kernel true $core
set_property sdx_kernel_type rtl $core
set_property vitis_drc {ctrl_protocol ap_ctrl_hs} $core
set_property ipi_drc {ignore_freq_hz true} $core
ipx::update_checksums $core
ipx::save_core $core

package_xo -force -xo_path $xo -kernel_name $kernel -ctrl_protocol ap_ctrl_hs -ip_directory ./ip
