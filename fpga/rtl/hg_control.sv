// The AXI4-Lite registers of fpga/core.h, and Vitis's ap_ctrl_hs handshake.
module hg_control #(
    parameter int SIZE = 16,
    parameter bit HAS_FLOAT = 1,
    parameter int EXPONENT_BITS = 8,
    parameter int MANTISSA_BITS = 7,
    parameter bit HAS_INFINITY = 1
) (
    input logic clk,
    input logic reset,

    input logic awvalid,
    output logic awready,
    input logic [11:2] awaddr,
    input logic wvalid,
    output logic wready,
    input logic [31:0] wdata,
    input logic [3:0] wstrb,
    output logic bvalid,
    input logic bready,
    input logic arvalid,
    output logic arready,
    input logic [11:2] araddr,
    output logic rvalid,
    input logic rready,
    output logic [31:0] rdata,
    output logic interrupt,

    output logic start,  // the next three then hold until `done`
    output core_pkg::job_t job,
    output core_pkg::format_t format,
    output logic [127:0] levels,
    input logic done,
    input logic is_busy,
    input logic read_error,
    input logic write_error
);
    localparam logic [31:0] VERSION = 32'h4847_0001;
    localparam logic [7:0] MODES = {3'b0, HAS_FLOAT, 4'b1111};
    localparam logic [31:0] BUILD = {7'b0, HAS_INFINITY, 4'(MANTISSA_BITS), 4'(EXPONENT_BITS), MODES, 8'(SIZE)};
    localparam logic [11:0] CONTROL = 'h00, GLOBAL_INTERRUPT = 'h04, INTERRUPT_ENABLE = 'h08, INTERRUPT_STATUS = 'h0c;
    localparam logic [11:0] ARGUMENTS = 'h10, IDENTITY = 'h80, BUILD_WORD = 'h84, STATUS = 'h88;
    localparam logic [11:0] CYCLES = 'h90, BUSY_CYCLES = 'h98;
    localparam int ARGUMENT_WORDS = 20, LONG_ARGUMENT_WORDS = 10;
    localparam logic [2:0] INT4 = 1, W8 = 2, W4 = 3, FLOAT = 4;

    // A write's address and data are taken in either order, and applied once both are here.
    logic [11:0] write_offset, read_offset;
    logic [31:0] written;
    logic [3:0] strobes;
    logic has_address, has_data, has_read;
    wire write = has_address && has_data && !bvalid;
    wire write_low = write && strobes[0];

    assign awready = !has_address;
    assign wready = !has_data;
    assign arready = !has_read && !rvalid;

    always_ff @(posedge clk) begin
        if (awvalid && awready) {has_address, write_offset} <= {1'b1, awaddr, 2'b0};
        if (wvalid && wready) {has_data, written, strobes} <= {1'b1, wdata, wstrb};
        if (bready) bvalid <= 1'b0;
        if (write) {has_address, has_data, bvalid} <= 3'b001;
        has_read <= arvalid && arready;
        read_offset <= {araddr, 2'b0};
        rvalid <= has_read || rvalid && !rready;
        if (reset) {has_address, has_data, bvalid, has_read, rvalid} <= '0;
    end

    logic [32*ARGUMENT_WORDS-1:0] arguments;
    for (genvar i = 0; i < ARGUMENT_WORDS; i++) begin : argument
        if (i < LONG_ARGUMENT_WORDS || i % 2 == 0) begin : used
            logic [31:0] word;
            always_ff @(posedge clk) begin
                if (write && write_offset == ARGUMENTS + 12'(4 * i)) begin
                    for (int b = 0; b < 4; b++) if (strobes[b]) word[8*b+:8] <= written[8*b+:8];
                end
                if (reset) word <= '0;
            end
            assign arguments[32*i+:32] = word;
        end else begin : reserved
            assign arguments[32*i+:32] = '0;
        end
    end

    wire [63:0] activations = arguments[0+:64], weights = arguments[64+:64], results = arguments[128+:64];
    wire [31:0] rows = arguments[320+:32], columns = arguments[384+:32], depth = arguments[448+:32];
    wire [31:0] mode = arguments[512+:32], block = arguments[576+:32];
    wire has_scales = mode[2:0] == W8 || mode[2:0] == W4;
    wire is_float = HAS_FLOAT && mode[2:0] == FLOAT;

    function automatic logic is_side(input logic [31:0] side);
        is_side = side != 0 && side[31:24] == 0;
    endfunction

    logic ap_start, ap_done, is_running, is_checking, is_acceptable;
    logic [2:0] status;
    logic [63:0] cycles, busy_cycles;
    wire begins = ap_start && !is_running;
    wire refuses = is_checking && !is_acceptable;
    wire ends = done || refuses;

    always_ff @(posedge clk) begin
        if (begins) begin
            job.activations <= activations[63:6];
            job.weights <= weights[63:6];
            job.results <= results[63:6];
            job.last_row <= rows[23:0] - 1'b1;
            job.last_column <= columns[23:0] - 1'b1;
            job.last_depth <= depth[23:0] - 1'b1;
            format.has_nibbles <= mode[2:0] == INT4 || mode[2:0] == W4;
            format.has_scales <= has_scales;
            format.has_long_blocks <= block[6];
            format.is_float <= is_float;
            format.is_wide <= is_float && 1 + EXPONENT_BITS + MANTISSA_BITS > 8;
            levels <= arguments[192+:128];
            is_acceptable <= is_side(rows) && is_side(columns) && is_side(depth)
                && mode[31:3] == 0 && MODES[mode[2:0]] && (!has_scales || block == 32 || block == 64)
                && (activations[5:0] | weights[5:0] | results[5:0]) == 0;
        end
        is_checking <= begins;
        start <= is_checking && is_acceptable;
        is_running <= begins || is_running && !ends;
        status <= status | {write_error, read_error, refuses};
        if (is_running) cycles <= cycles + 1'b1;
        if (is_busy) busy_cycles <= busy_cycles + 1'b1;
        if (begins || reset) {status, cycles, busy_cycles} <= '0;
        if (reset) {is_checking, start, is_running} <= '0;
    end

    // Runs do not overlap, so ap_ready is ap_done.
    logic interrupts_enabled;
    logic [1:0] enabled, raised;
    always_ff @(posedge clk) begin
        if (has_read && read_offset == CONTROL) ap_done <= 1'b0;
        if (write_low && write_offset == CONTROL && written[0]) ap_start <= 1'b1;
        if (write_low && write_offset == GLOBAL_INTERRUPT) interrupts_enabled <= written[0];
        if (write_low && write_offset == INTERRUPT_ENABLE) enabled <= written[1:0];
        if (ends) {ap_start, ap_done} <= 2'b01;
        raised <= (write_low && write_offset == INTERRUPT_STATUS ? raised ^ written[1:0] : raised)
            | (ends ? enabled : 2'b0);
        interrupt <= interrupts_enabled && raised != 0;
        if (reset) {ap_start, ap_done, interrupts_enabled, enabled, raised, interrupt} <= '0;
    end

    wire [11:0] argument_offset = read_offset - ARGUMENTS;
    wire is_argument = argument_offset < 12'(4 * ARGUMENT_WORDS);
    always_ff @(posedge clk) begin
        if (has_read) begin
            case (read_offset)
                CONTROL: rdata <= 32'({ap_done, !ap_start, ap_done, ap_start});
                GLOBAL_INTERRUPT: rdata <= 32'(interrupts_enabled);
                INTERRUPT_ENABLE: rdata <= 32'(enabled);
                INTERRUPT_STATUS: rdata <= 32'(raised);
                IDENTITY: rdata <= VERSION;
                BUILD_WORD: rdata <= BUILD;
                STATUS: rdata <= 32'(status);
                CYCLES: rdata <= cycles[31:0];
                CYCLES + 12'd4: rdata <= cycles[63:32];
                BUSY_CYCLES: rdata <= busy_cycles[31:0];
                BUSY_CYCLES + 12'd4: rdata <= busy_cycles[63:32];
                default: rdata <= is_argument ? arguments[32*argument_offset[6:2]+:32] : 0;
            endcase
        end
    end
endmodule
